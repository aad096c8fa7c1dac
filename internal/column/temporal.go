package column

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

// Dates and times compare as the numbers that their digits make. Unlike time.Time, those hold
// zero dates, February 31 and -838:59:59.

var (
	validDate = regexp.MustCompile(`^\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])([T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|` +
		`[+-]\d\d:\d\d)?)?$`)
	validTime = regexp.MustCompile(`^-?(\d\d?|[0-7]\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d{1,6})?$`)
)

func (c *Column) temporal() bool { return Date <= c.Kind && c.Kind <= Timestamp }

// temporalValue gives a time its declared fraction digits.
func (c *Column) temporalValue(text string) Value {
	var scratch [40]byte
	whole, fraction, _ := strings.Cut(text, ".")
	printed := append(scratch[:0], whole...)
	if space := strings.IndexByte(whole, ' '); space >= 0 {
		printed[space] = 'T'
	}
	if c.width > 0 {
		printed = append(append(append(printed, '.'), fraction...), "000000"...)[:len(whole)+1+c.width]
	}
	if c.Kind == Timestamp {
		printed = append(printed, 'Z')
	}
	return Value{Text: string(printed)}
}

func (c *Column) parseTemporal(text string) (Operand, error) {
	if c.Kind == Time {
		if !validTime.MatchString(text) {
			return "", errors.New("is not a time such as 10:00:00")
		}
		return temporalOperand(text), nil
	}
	parts := validDate.FindStringSubmatch(text)
	if parts == nil {
		return "", errors.New("is not a date such as 2027-01-02 or 2027-01-02T10:00:00")
	}
	zone := parts[6]
	if c.Kind != Timestamp && zone != "" {
		return "", errors.New("has a time zone, which this column lacks")
	}
	if c.Kind != Timestamp || strings.Trim(text, "0-:.TZ ") == "" {
		return temporalOperand(text), nil
	}
	if parts[3] == "" {
		text += "T00:00:00"
	}
	if zone == "" {
		text += "Z"
	}
	instant, err := time.Parse(time.RFC3339Nano, strings.Replace(text, " ", "T", 1))
	instant = instant.UTC()
	if err != nil || instant.Year() < 1 || instant.Year() > 9999 {
		return "", errors.New("is not a real date")
	}
	return temporalOperand(instant.Format(time.RFC3339Nano)), nil
}

func temporalOperand(text string) Operand {
	digits := make([]byte, 0, 32)
	for i := range len(text) {
		if b := text[i]; '0' <= b && b <= '9' || b == '.' || b == '-' && i == 0 {
			digits = append(digits, b)
		}
	}
	if !strings.Contains(text, ":") {
		digits = append(digits, "000000"...)
	}
	return numberOperand(string(digits))
}

// printTemporal turns an operand back into text that Parse and the server take.
func (c *Column) printTemporal(operand Operand) string {
	negative, whole, fraction := splitNumber(string(operand))
	d := strings.Repeat("0", max(0, 14-len(whole))) + whole
	text := d[:4] + "-" + d[4:6] + "-" + d[6:8] + " " + d[8:10] + ":" + d[10:12] + ":" + d[12:]
	if c.Kind == Time {
		text = d[7:10] + ":" + d[10:12] + ":" + d[12:]
	}
	if negative {
		text = "-" + text
	}
	if fraction != "" {
		text += "." + fraction
	}
	return text
}

// tooFine reports whether no value of the column can equal the operand.
func (c *Column) tooFine(operand Operand) bool {
	_, whole, fraction := splitNumber(string(operand))
	return len(fraction) > c.width || c.Kind == Date && !strings.HasSuffix("000000"+whole, "000000")
}
