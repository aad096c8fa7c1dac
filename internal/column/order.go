package column

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"strconv"
	"strings"
)

// A sort key is printable ASCII that compares, byte by byte, as its row does in ORDER BY. It has one
// part for each column, none a prefix of another:
//
//   - NULL
//     n<digits>:        a negative number: each digit of the next form, taken from 9
//     p<LL><digits>.    any other number, with LL digits before its point
//     x<hex>.           bytes, a float's bits, or a text's weights
//
// Hex cannot be read back, so "/" and the operand in base64 follow for each such part.
const operandMark = "/"

// AppendOrder appends an operand's part of a sort key. Parts are equal just when MySQL holds the values equal.
func (c *Column) AppendOrder(ctx context.Context, dst []byte, operand Operand) (_ []byte, err error) {
	if c.OrdersAsNumber() {
		return appendNumberOrder(dst, operand), nil
	}
	var scratch [128]byte
	var raw []byte
	switch c.Kind {
	case Float, Double:
		number, _ := strconv.ParseFloat(string(operand), 64)
		bits := math.Float64bits(number) ^ 1<<63
		if number < 0 {
			bits = ^math.Float64bits(number)
		}
		raw = binary.BigEndian.AppendUint64(scratch[:0], bits)
	case Text, Enum, Set:
		raw, err = c.Collation.AppendKey(ctx, scratch[:0], string(operand))
	case UUID:
		raw = uuidOrder([]byte(operand))
	default:
		raw = []byte(operand)
	}
	return append(hex.AppendEncode(append(dst, 'x'), raw), '.'), err
}

// OrdersAsNumber reports whether operands are decimal numbers.
func (c *Column) OrdersAsNumber() bool { return Integer <= c.Kind && c.Kind <= Decimal || c.temporal() }

func appendNumberOrder(dst []byte, operand Operand) []byte {
	negative, whole, fraction := splitNumber(string(operand))
	start := len(dst)
	dst = append(append(append(dst, 'p', '0'+byte(len(whole)/10), '0'+byte(len(whole)%10)), whole...), fraction...)
	if !negative {
		return append(dst, '.')
	}
	dst[start] = 'n'
	complement(dst[start+1:])
	return append(dst, ':')
}

func complement(digits []byte) {
	for i, digit := range digits {
		digits[i] = '9' - digit + '0'
	}
}

// Order is the columns of an ORDER BY, each from ForOrder.
type Order []*Column

// AppendKey appends the sort key of a stored row with these values.
func (o Order) AppendKey(dst []byte, values []Value) ([]byte, error) {
	var scratch [4]nullable
	operands := scratch[:0]
	for i, c := range o {
		if values[i].Null {
			operands = append(operands, nullable{})
			continue
		}
		operand, err := c.Operand(values[i])
		if err != nil {
			return nil, err
		}
		operands = append(operands, nullable{operand, true})
	}
	return o.appendKey(context.Background(), dst, operands)
}

// nullable needs no allocation, as a pointer would.
type nullable struct {
	Operand
	present bool
}

func (o Order) appendKey(ctx context.Context, dst []byte, operands []nullable) (_ []byte, err error) {
	for i, c := range o {
		if !operands[i].present {
			dst = append(dst, '-')
			continue
		}
		dst, err = c.AppendOrder(ctx, dst, operands[i].Operand)
		if err != nil {
			return nil, err
		}
	}
	for i, c := range o {
		if operands[i].present && !c.OrdersAsNumber() {
			dst = base64.RawURLEncoding.AppendEncode(append(dst, operandMark...), []byte(operands[i].Operand))
		}
	}
	return dst, nil
}

// Rank is the part of a sort key that decides its order.
func Rank(key string) string {
	rank, _, _ := strings.Cut(key, operandMark)
	return rank
}

// ErrBadKey is returned by ReadKey.
var ErrBadKey = errors.New("not a sort key of these columns")

// ReadKey returns the operands in a sort key, nil for NULL. It accepts only what AppendKey can write.
func (o Order) ReadKey(ctx context.Context, key string) ([]*Operand, error) {
	rank, rest, _ := strings.Cut(key, operandMark)
	operands, values := make([]*Operand, len(o)), make([]nullable, len(o))
	for i, c := range o {
		var isNull bool
		rank, isNull = strings.CutPrefix(rank, "-")
		if isNull {
			continue
		}
		end := strings.IndexAny(rank, ".:")
		if end < 1 {
			return nil, ErrBadKey
		}
		var text string
		if c.OrdersAsNumber() {
			text = c.readNumberOrder(rank[:end])
		} else {
			text, rest, _ = strings.Cut(rest, operandMark)
			text = c.readOperand(text)
		}
		operand, err := c.Parse(text)
		if err != nil {
			return nil, ErrBadKey
		}
		operands[i], values[i], rank = &operand, nullable{operand, true}, rank[end+1:]
	}
	again, err := o.appendKey(ctx, nil, values)
	if err == nil && string(again) != key {
		err = ErrBadKey
	}
	return operands, err
}

// readNumberOrder and readOperand return text for Parse, which judges it.
func (c *Column) readNumberOrder(part string) string {
	sign, digits := "", []byte(part[1:])
	if part[0] == 'n' {
		sign = "-"
		complement(digits)
	}
	length, err := strconv.ParseUint(string(digits[:min(2, len(digits))]), 10, 8)
	if err != nil || int(length)+2 > len(digits) {
		return ""
	}
	number := sign + "0" + string(digits[2:2+length]) + "." + string(digits[2+length:])
	if c.temporal() {
		return c.printTemporal(Operand(number))
	}
	return number
}

func (c *Column) readOperand(encoded string) string {
	if c.Kind == Binary {
		return encoded
	}
	raw, _ := base64.RawURLEncoding.DecodeString(encoded)
	if c.Kind == UUID || c.Kind == Inet {
		text, _ := c.printAddress(string(raw))
		return text
	}
	return string(raw)
}
