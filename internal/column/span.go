package column

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Span is the stored values that SQL holds equal to a filter's value. It is empty if Low is above High.
// They are seldom other than the value itself: a FLOAT(7,2) holds 19.98999977, which equals 19.99.
type Span struct{ Low, High Operand }

// belowAllTimestamps is how MySQL takes a time before 1970: as lower even than the zero TIMESTAMP.
var belowAllTimestamps = Span{"0", "-1"}

// mostFixedDecimals is the most that a float can have. The servers use a higher number for "not fixed".
const mostFixedDecimals = 30

// UseDecimals gives a float in a query's result the decimals that the server reports for it.
func (c *Column) UseDecimals(decimals int64) {
	if c.isFloat() && decimals <= mostFixedDecimals {
		c.scale = int(decimals)
		c.hasScale = true
	}
}

func (c *Column) isFloat() bool { return c.Kind == Float || c.Kind == Double }

// ParseSpan reads a filter's value. Its errors complete "the value ...".
func (c *Column) ParseSpan(text string) (Span, error) {
	operand, err := c.Parse(text)
	switch {
	case err != nil:
		return Span{}, err
	case c.isFloat() && c.hasScale:
		return c.floatSpan(operand, text), nil
	case c.Kind == Time && !c.MariaDB:
		operand = c.roundTime(operand)
	case c.Kind == Timestamp && !c.MariaDB && beforeTimestamps(operand):
		return belowAllTimestamps, nil
	}
	return Span{operand, operand}, nil
}

// roundTime gives a TIME the column's fraction digits, as MySQL does before it compares.
func (c *Column) roundTime(operand Operand) Operand {
	const longest = 838*time.Hour + 59*time.Minute + 59*time.Second
	text, negative := strings.CutPrefix(c.printTemporal(operand), "-")
	length, _ := time.ParseDuration(strings.Replace(strings.Replace(text, ":", "h", 1), ":", "m", 1) + "s")
	length = min(length.Round(time.Second/time.Duration(math.Pow10(c.width))), longest)
	rounded := fmt.Sprintf("%d%02d%02d.%06d", length/time.Hour, length%time.Hour/time.Minute, length%time.Minute/time.Second,
		length%time.Second/time.Microsecond)
	if negative {
		rounded = "-" + rounded
	}
	return numberOperand(rounded)
}

func (c *Column) floatSpan(operand Operand, text string) Span {
	number, _ := strconv.ParseFloat(string(operand), 64)
	var low, high float64
	if c.MariaDB {
		low, high = c.nearTo(number, text)
	} else {
		low, high = c.roundedTo(number)
	}
	return Span{floatOperand(low), floatOperand(high)}
}

// nearTo is MariaDB's rule. Numbers are equal if they differ by under half a unit in the last place that either is written with.
func (c *Column) nearTo(number float64, text string) (low, high float64) {
	if strings.ContainsAny(text, "eE") || len(text) > maxDigits { // these are doubles, which compare exactly
		return number, number
	}
	_, fraction, _ := strings.Cut(text, ".")
	tolerance := 5 / math.Pow10(max(c.scale, len(fraction))+1)
	edge := func(direction float64) float64 {
		value := number + direction*tolerance
		for value != number && math.Abs(value-number) >= tolerance {
			value = math.Nextafter(value, number)
		}
		return value
	}
	return edge(-1), edge(1)
}

// roundedTo is MySQL's rule. It rounds the number as it would to store it.
// If that changes it by more than the type's own precision does, no value equals the number.
func (c *Column) roundedTo(number float64) (low, high float64) {
	if c.size > 0 && math.Abs(number) >= math.Pow10(c.size-c.scale) {
		beyond := math.Copysign(math.MaxFloat64, number)
		return beyond, beyond
	}
	unit := math.Pow10(c.scale)
	whole := math.Floor(number)
	stored := c.atPrecision(whole + math.RoundToEven((number-whole)*unit)/unit)
	switch {
	case stored == c.atPrecision(number):
		return stored, stored
	case stored < number:
		return math.Nextafter(stored, math.Inf(1)), stored
	default:
		return stored, math.Nextafter(stored, math.Inf(-1))
	}
}

func (c *Column) atPrecision(number float64) float64 {
	if c.Kind == Float && math.Abs(number) <= math.MaxFloat32 {
		return float64(float32(number))
	}
	return number
}

// CompareSpan is SQL that compares the column with a filter's value, using an operator such as "<=".
func (c *Column) CompareSpan(operator string, span Span) string {
	switch {
	case c.Kind == Timestamp && span == belowAllTimestamps:
		if operator == "<>" || strings.HasPrefix(operator, ">") {
			return Quote(c.Name) + " IS NOT NULL"
		}
		return "FALSE"
	case span.Low == span.High, operator == "<", operator == ">=":
		return c.Compare(operator, span.Low)
	case operator == "=":
		return "(" + c.Compare(">=", span.Low) + " AND " + c.Compare("<=", span.High) + ")"
	case operator == "<>":
		return "(" + c.Compare("<", span.Low) + " OR " + c.Compare(">", span.High) + ")"
	default:
		return c.Compare(operator, span.High)
	}
}
