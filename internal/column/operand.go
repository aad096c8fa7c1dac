package column

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// Operand is a value ready to be compared with a column: a decimal number without spare zeros for
// exact numbers, dates and times; a float64's text; UTF-8 text; or bytes.
type Operand string

// MySQL reads longer numbers as doubles.
const maxDigits, maxFractionDigits = 65, 30

// Parse reads a value from a request, written as JSON shows it. Its errors complete "the value ...".
func (c *Column) Parse(text string) (Operand, error) {
	switch c.Kind {
	case Integer, Bit, Decimal, Year:
		return c.parseNumber(text)
	case Float, Double:
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || strings.Trim(text, "0123456789.eE+-") != "" {
			return "", errors.New("is not a number")
		}
		return floatOperand(number), nil
	case Date, Time, DateTime, Timestamp:
		return c.parseTemporal(text)
	case Text, Enum, Set:
		if !utf8.ValidString(text) {
			return "", errors.New("is not UTF-8")
		}
		return Operand(text), nil
	case Binary:
		return c.parseBytes(text)
	case UUID, Inet:
		return c.parseAddress(text)
	default:
		return "", errors.New("cannot be compared with a column of this type")
	}
}

var urlAlphabet = strings.NewReplacer("-", "+", "_", "/")

// parseBytes reads base64 or, for a column of 16 bytes, a UUID. No base64 of 16 bytes is as long as a UUID.
func (c *Column) parseBytes(text string) (Operand, error) {
	if len(text) >= hex.EncodedLen(uuidBytes) && uuid.Validate(text) == nil {
		if c.size == uuidBytes {
			id, err := uuid.Parse(text)
			return Operand(id[:]), err
		}
		if strings.Contains(text, "-") {
			return "", errors.New("is a UUID, which only a column of 16 bytes takes; write its bytes in base64")
		}
	}
	raw, err := base64.RawStdEncoding.DecodeString(urlAlphabet.Replace(strings.TrimRight(text, "=")))
	if err != nil {
		return "", errors.New("is not base64")
	}
	return Operand(raw), nil
}

// Operand returns the operand of a stored value that is not NULL.
func (c *Column) Operand(value Value) (Operand, error) {
	switch {
	case c.Kind == Integer:
		return Operand(value.Text), nil
	case c.Kind == Float:
		number, err := strconv.ParseFloat(value.Text, 32)
		return floatOperand(number), err
	case c.temporal():
		return temporalOperand(value.Text), nil
	default:
		return c.Parse(value.Text)
	}
}

func (c *Column) parseNumber(text string) (Operand, error) {
	unsigned := text
	if text != "" && (text[0] == '-' || text[0] == '+') {
		unsigned = text[1:]
	}
	whole, fraction, _ := strings.Cut(unsigned, ".")
	if len(whole)+len(fraction) == 0 || !allDigits(whole) || !allDigits(fraction) {
		return "", errors.New("is not a number")
	}
	operand := numberOperand(strings.TrimPrefix(text, "+"))
	negative, whole, fraction := splitNumber(string(operand))
	if len(whole)+len(fraction) > maxDigits || len(fraction) > maxFractionDigits {
		return "", errors.New("has too many digits")
	}
	if c.Kind == Year && operand != "0" && (negative || len(whole) != 4 || fraction != "") { // MySQL would read 31 as 2031
		return "", errors.New("is not a year of four digits")
	}
	return operand, nil
}

func allDigits(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

func splitNumber(text string) (negative bool, whole, fraction string) {
	text, negative = strings.CutPrefix(text, "-")
	whole, fraction, _ = strings.Cut(text, ".")
	return negative, strings.TrimLeft(whole, "0"), strings.TrimRight(fraction, "0")
}

func numberOperand(text string) Operand {
	negative, number, fraction := splitNumber(text)
	if number == "" {
		number = "0"
	}
	if fraction != "" {
		number += "." + fraction
	}
	if negative && number != "0" {
		number = "-" + number
	}
	return Operand(number)
}

func floatOperand(number float64) Operand {
	if number == 0 {
		number = math.Abs(number)
	}
	return Operand(strconv.FormatFloat(number, 'e', -1, 64))
}

// Literal is SQL for an operand. It holds only digits, hex and fixed punctuation.
func (c *Column) Literal(operand Operand) string {
	switch c.Kind {
	case Date, DateTime, Timestamp:
		return "'" + c.printTemporal(operand) + "'"
	case Time:
		return "CAST('" + c.printTemporal(operand) + "' AS TIME(6))"
	case Text, Enum, Set:
		return c.Collation.Literal(string(operand))
	case Binary:
		return "_binary X'" + hex.EncodeToString([]byte(operand)) + "'"
	case UUID, Inet:
		text, _ := c.printAddress(string(operand))
		return "'" + text + "'"
	default:
		return string(operand)
	}
}

// Compare is SQL that compares the column with an operand, using an operator such as "<=".
func (c *Column) Compare(operator string, operand Operand) string {
	if (operator == "=" || operator == "<>") && c.temporal() && c.tooFine(operand) { // an index would round it
		return map[string]string{"=": "FALSE", "<>": Quote(c.Name) + " IS NOT NULL"}[operator]
	}
	test := " " + operator + " " + c.Literal(operand)
	// Met bare, these types first convert the operand: 0.1 to a FLOAT, '2' to an ENUM's second label.
	// The bare form is added to an equality, so that a key still takes its index.
	exact := c.Select()
	if c.labelled != Unknown {
		exact = "CONCAT(" + exact + ")"
	}
	if c.misleadsOptimizer(operand) {
		exact += " + 0"
	}
	if operator == "=" && (c.labelled != Unknown || strings.HasPrefix(c.Type, "bit")) {
		return "(" + Quote(c.Name) + test + " AND " + exact + test + ")"
	}
	return exact + test
}

// misleadsOptimizer reports whether MySQL could compare the bare column wrongly with a number that it cannot hold.
// An index finds no YEAR below 1900, and a DECIMAL's >= -0.001 is turned into > 0.
func (c *Column) misleadsOptimizer(operand Operand) bool {
	switch c.Kind {
	case Year:
		return !c.holdsNumber(string(operand))
	case Integer, Decimal:
		negative, whole, fraction := splitNumber(string(operand))
		return negative && whole == "" && len(fraction) > c.scale
	default:
		return false
	}
}

// IsNull is SQL that holds if the column is NULL.
func (c *Column) IsNull() string {
	if c.temporal() { // IS NULL would also find zero dates
		return "(" + Quote(c.Name) + " <=> NULL)"
	}
	return "(" + Quote(c.Name) + " IS NULL)"
}
