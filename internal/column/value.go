package column

import (
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"encoding/json/jsontext"
)

// ErrInexact is returned for a binlog value that only a SELECT can show exactly.
var ErrInexact = errors.New("the binlog does not hold this value exactly")

// FromSelect takes what the server printed for Select; nil is NULL.
func (c *Column) FromSelect(printed []byte) (Value, error) {
	if printed == nil {
		return Value{Null: true}, nil
	}
	if c.Kind == Float || c.Kind == Double {
		number, err := strconv.ParseFloat(string(printed), 64)
		return c.float(number), err
	}
	return c.normal(string(printed)), nil
}

// FromBinlog takes what go-mysql decoded, with the labels of an ENUM or SET as the table map has them.
func (c *Column) FromBinlog(decoded any, labels []string) (Value, error) {
	if c.Inexact {
		return Value{}, ErrInexact
	}
	switch v := decoded.(type) {
	case nil:
		return Value{Null: true}, nil
	case string:
		return c.fromStored(v)
	case []byte:
		return c.fromStored(string(v))
	case float32:
		return c.float(float64(v)), nil
	case float64:
		return c.float(v), nil
	case int64:
		return c.fromInteger(v, labels)
	case int32:
		return c.fromInteger(int64(v), nil)
	case int16:
		return c.fromInteger(int64(v), nil)
	case int8:
		return c.fromInteger(int64(v), nil)
	case int:
		return c.fromInteger(int64(v), nil)
	case uint64:
		return Value{Text: strconv.FormatUint(v, 10)}, nil
	case time.Time:
		return c.fromTime(v)
	default: // a partial JSON update
		return Value{}, ErrInexact
	}
}

// fromTime takes a real date. go-mysql gives zero and impossible ones as text.
func (c *Column) fromTime(at time.Time) (Value, error) {
	if c.Kind != DateTime && c.Kind != Timestamp {
		return Value{}, ErrInexact
	}
	printed := at.UTC().AppendFormat(make([]byte, 0, 32), time.RFC3339Nano)
	return c.temporalValue(string(printed[:len(printed)-len("Z")])), nil
}

func (c *Column) fromInteger(number int64, labels []string) (Value, error) {
	var chosen []string
	switch {
	case c.Kind == Integer, c.Kind == Year:
		return Value{Text: strconv.FormatInt(number, 10)}, nil
	case c.Kind == Bit:
		return Value{Text: strconv.FormatUint(uint64(number), 10)}, nil
	case c.labelled == Enum && uint64(number) <= uint64(len(labels)):
		chosen = labels[max(0, number-1):number] // zero is the empty string of an invalid value
	case c.labelled == Set && uint64(number)>>len(labels) == 0:
		for i, label := range labels {
			if number>>i&1 == 1 {
				chosen = append(chosen, label)
			}
		}
	default:
		return Value{}, ErrInexact
	}
	return c.joinLabels(chosen)
}

func (c *Column) joinLabels(stored []string) (Value, error) {
	if c.labelled == Set && slices.Contains(stored, "") { // servers differ in the comma after an empty member
		return Value{}, ErrInexact
	}
	if c.Kind == Binary {
		return c.normal(strings.Join(stored, ",")), nil
	}
	var joined string
	for i, label := range stored {
		text, err := c.Collation.Decode(label)
		if err != nil {
			return Value{}, ErrInexact
		}
		if i > 0 {
			joined += ","
		}
		joined += text
	}
	return Value{Text: joined}, nil
}

func (c *Column) fromStored(stored string) (value Value, err error) {
	switch {
	case c.Collation != nil && (c.Kind == Text || c.Kind == JSON):
		stored, err = c.Collation.Decode(stored)
		if c.fixedText {
			stored = strings.TrimRight(stored, " ")
		}
	case c.Kind == JSON && stored == "":
		stored = "null"
	case c.Kind == JSON && strings.Contains(stored, `"base64:type`): // go-mysql prints these unlike the server
		return Value{}, ErrInexact
	case c.Kind == Binary, c.Kind == UUID, c.Kind == Inet:
		stored += strings.Repeat("\x00", max(0, c.width-len(stored)))
		if c.Kind != Binary {
			stored, err = c.printAddress(stored)
		}
	case c.Kind != Decimal && c.Kind != JSON && c.Kind != Shape && !c.temporal():
		return Value{}, ErrInexact
	}
	return c.normal(stored), err
}

// normal is where both paths meet: it takes text as either prints it.
func (c *Column) normal(text string) Value {
	switch c.Kind {
	case Integer, Year, Decimal:
		for len(text) > 1 && text[0] == '0' && text[1] != '.' { // ZEROFILL
			text = text[1:]
		}
	case Time, DateTime, Timestamp:
		return c.temporalValue(text)
	case Binary, Shape, Unknown:
		text = base64.StdEncoding.EncodeToString([]byte(text))
	case JSON:
		document, err := jsontext.AppendFormat(nil, text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		if err != nil { // MariaDB stores whatever it is given while its checks are off
			document = AppendString(nil, text)
		}
		text = string(document)
	default:
	}
	return Value{Text: text}
}

func (c *Column) float(number float64) Value {
	bits, format := 64, byte('f')
	if c.Kind == Float {
		bits = 32
	}
	if size := math.Abs(number); size != 0 && (size < 1e-6 || size >= 1e21) {
		format = 'e'
	}
	return Value{Text: strconv.FormatFloat(number, format, -1, bits)}
}

// AppendJSON appends a value of this column.
func (c *Column) AppendJSON(dst []byte, value Value) []byte {
	if value.Null {
		return append(dst, "null"...)
	}
	switch c.Kind {
	case Integer, Bit, Year, Float, Double, JSON:
		return append(dst, value.Text...)
	default:
		return AppendString(dst, value.Text)
	}
}

// AppendString appends a JSON string, with U+FFFD for bytes that are not UTF-8.
func AppendString(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
