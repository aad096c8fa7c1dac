package column

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Misfit is the error of a value that no row can have in a column. Its text completes "the value ...".
type Misfit string

func (m Misfit) Error() string { return string(m) }

const (
	firstYear, lastYear = 1901, 2155
	// The range of a TIMESTAMP, as operands. MariaDB has moved its end from 2038.
	firstTimestamp, lastTimestamp = 19700101000001, 21060207062815
)

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

// Fit returns a Misfit if no value of the column equals the operand. Any other error is that of a server which could not be asked.
func (c *Column) Fit(ctx context.Context, operand Operand) error {
	switch c.Kind {
	case Integer, Bit, Year, Decimal:
		if !c.holdsNumber(string(operand)) {
			return Misfit("is not a number that a column of type " + c.Type + " can hold")
		}
	case Date, Time, DateTime, Timestamp:
		if c.tooFine(operand) {
			return Misfit("is more precise than a column of type " + c.Type)
		}
		if c.Kind == Timestamp && (beforeTimestamps(operand) || wholeSeconds(operand) > lastTimestamp) {
			return Misfit("is outside the range of a timestamp")
		}
	case Binary:
		return c.fitBytes(len(operand))
	case Text:
		return c.fitText(ctx, string(operand))
	case Enum, Set:
		return c.fitLabels(ctx, string(operand))
	default:
	}
	return nil
}

func (c *Column) holdsNumber(number string) bool {
	switch {
	case c.Kind == Decimal:
		negative, whole, fraction := splitNumber(number)
		return len(whole) <= c.size-c.scale && len(fraction) <= c.scale && (!negative || !c.unsigned)
	case c.Kind == Year:
		year, _ := strconv.Atoi(number)
		return year == 0 || firstYear <= year && year <= lastYear
	case c.Kind == Bit || c.unsigned:
		_, err := strconv.ParseUint(number, 10, c.size)
		return err == nil
	default:
		_, err := strconv.ParseInt(number, 10, c.size)
		return err == nil
	}
}

// wholeSeconds is the number that a date's digits make, without its fraction.
func wholeSeconds(operand Operand) int64 {
	_, whole, _ := splitNumber(string(operand))
	number, _ := strconv.ParseInt(whole, 10, 64) // zero has no digits
	return number
}

func beforeTimestamps(operand Operand) bool {
	return operand != "0" && wholeSeconds(operand) < firstTimestamp
}

func (c *Column) fitBytes(length int) error {
	if length >= c.width && (c.size == 0 || length <= c.size) {
		return nil
	}
	advice := "write its bytes in base64"
	if c.size == uuidBytes {
		advice += ", or as a UUID"
	}
	return Misfit(fmt.Sprintf("has %d bytes, which a column of type %s cannot hold; %s", length, c.Type, advice))
}

func (c *Column) fitText(ctx context.Context, text string) error {
	if c.size == 0 || utf8.RuneCountInString(text) <= c.size {
		return nil
	}
	length, err := c.Collation.ShortestLength(ctx, text)
	if err == nil && length > c.size {
		return Misfit(fmt.Sprintf("is longer than the %d characters that its column holds", c.size))
	}
	return err
}

var quotedLabel = regexp.MustCompile(`'((?:[^']|'')*)'`)

// readLabels gives nil if the server may have printed a label otherwise than it is.
func readLabels(declared string) (labels []string) {
	if strings.ContainsAny(declared, `?\`) {
		return nil
	}
	for _, found := range quotedLabel.FindAllStringSubmatch(declared, -1) {
		labels = append(labels, strings.ReplaceAll(found[1], "''", "'"))
	}
	return labels
}

func (c *Column) fitLabels(ctx context.Context, text string) error {
	if c.labels == nil || text == "" { // an ENUM holds "" for an invalid value
		return nil
	}
	members := []string{text}
	misfit := Misfit("is not one of the column's values")
	if c.Kind == Set {
		members = strings.Split(text, ",")
		misfit = "is not a list of the column's members, in their declared order"
	}
	remaining := c.labels
	for _, member := range members {
		place, err := c.findLabel(ctx, remaining, member)
		if err != nil {
			return err
		}
		if place < 0 {
			return misfit
		}
		remaining = remaining[place+1:]
	}
	return nil
}

// findLabel returns the place of a label that equals the text, or -1.
func (c *Column) findLabel(ctx context.Context, labels []string, text string) (int, error) {
	if place := slices.Index(labels, text); place >= 0 {
		return place, nil
	}
	wanted, err := c.Collation.AppendKey(ctx, nil, text)
	if err != nil {
		return 0, err
	}
	for place, label := range labels {
		key, err := c.Collation.AppendKey(ctx, nil, label)
		if err != nil || bytes.Equal(key, wanted) {
			return place, err
		}
	}
	return -1, nil
}
