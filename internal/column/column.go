// Package column gives each MySQL value one form, whether it came from the binlog, a SELECT or a
// request, and orders those values as MySQL does.
package column

import (
	"regexp"
	"strconv"
	"strings"

	"freshet/internal/collation"
)

// Kind groups the types that are encoded and compared alike.
type Kind uint8

// The kinds. The zero kind is a type that Freshet does not know: only a SELECT can show it.
const (
	Unknown Kind = iota
	Integer
	Bit
	Year
	Decimal
	Float
	Double
	Date
	Time
	DateTime
	Timestamp
	Text
	Enum
	Set
	Binary
	Shape // geometry and VECTOR: bytes with no order
	JSON
	UUID
	Inet
)

var kinds = map[Kind]string{
	Integer: "tinyint smallint mediumint int bigint", Bit: "bit", Year: "year",
	Decimal: "decimal", Float: "float", Double: "double",
	Date: "date", Time: "time", DateTime: "datetime", Timestamp: "timestamp",
	Text: "char varchar tinytext text mediumtext longtext", Enum: "enum", Set: "set",
	Binary: "binary varbinary tinyblob blob mediumblob longblob",
	Shape:  "geometry point linestring polygon multipoint multilinestring multipolygon geomcollection geometrycollection vector",
	JSON:   "json", UUID: "uuid", Inet: "inet4 inet6",
}

// Column is a column of a table or of a query's result.
type Column struct {
	Name string
	// Type is as the server prints it, such as "decimal(12,2) unsigned".
	Type      string
	Kind      Kind
	Collation *collation.Collation
	Invisible bool
	// Inexact columns are logged otherwise than a SELECT shows them. Volatile ones change with no write at all.
	Inexact, Volatile bool
	// Unreadable, if set, is why no view can use the column.
	Unreadable string
	// MariaDB is set if that is the server, whose rules for comparing are not all MySQL's.
	MariaDB bool

	// width is the fraction digits of a time, or the bytes of a fixed-size binary value.
	width     int
	fixedText bool
	// size is the most bits of an integer, digits of another number, characters of text or bytes. It is zero where there is no such limit.
	size int
	// scale is the decimals of a number that has them declared.
	scale              int
	hasScale, unsigned bool
	// labelled is Enum or Set for such a column, even where its labels are bytes. Its labels are nil if they are not known.
	labelled Kind
	labels   []string
}

// Value is a column's value as JSON shows it, without quotes or escapes.
type Value struct {
	Text string
	Null bool
}

var typeName = regexp.MustCompile(`^(\w+)(?:\((\d+)(?:,(\d+))?)?`)

const uuidBytes = 16

// New describes a column. The collation is nil unless it holds text.
func New(name, declared string, text *collation.Collation) *Column {
	c := &Column{Name: name, Type: declared, Collation: text, Inexact: strings.HasSuffix(declared, "COMPRESSED*/")}
	parts := typeName.FindStringSubmatch(declared)
	if parts == nil {
		return c
	}
	for kind, names := range kinds {
		if strings.Contains(" "+names+" ", " "+parts[1]+" ") {
			c.Kind = kind
		}
	}
	c.size, _ = strconv.Atoi(parts[2])
	c.scale, _ = strconv.Atoi(parts[3])
	c.hasScale = parts[3] != ""
	c.unsigned = strings.Contains(declared, " unsigned")
	if c.Kind == Integer {
		c.size = integerBits[parts[1]]
	}
	switch parts[1] {
	case "time", "datetime", "timestamp", "binary":
		c.width = c.size
	case "enum", "set":
		c.labelled = c.Kind
		c.labels = readLabels(declared)
	case "year":
		if c.size == 2 {
			c.Unreadable = "it shows a year of two digits, and logs one of four"
		}
	case "uuid", "inet6":
		c.width = 16
	case "inet4":
		c.width = 4
	case "char":
		c.fixedText = true
	}
	return c
}

// A server prints a label that it cannot take for text in hex (MySQL) or with question marks (MariaDB).
var labelOfBytes = regexp.MustCompile(`[(,]x'`)

// UseCollation completes a column of text. An ENUM or SET whose labels are not all text is treated as bytes.
func (c *Column) UseCollation(text *collation.Collation) {
	hasBytes := labelOfBytes.MatchString(c.Type) || c.MariaDB && strings.Contains(c.Type, "?")
	if text.Name == collation.Binary && hasBytes {
		c.Kind = Binary
	} else {
		c.Collation = text
	}
}

// ForOrder returns the column as ORDER BY sees it: an ENUM or SET sorts by its number.
func (c *Column) ForOrder() *Column {
	if c.labelled != Unknown {
		return &Column{Name: c.Name, Type: c.Type, Kind: Bit}
	}
	return c
}

// Comparable reports whether AppendOrder compares as the server does.
func (c *Column) Comparable() bool {
	return c.Kind != Unknown && c.Kind != Shape && c.Kind != JSON && (c.Collation == nil || !c.Collation.Erratic)
}

// Declared is the type, with the collation if there is one.
func (c *Column) Declared() string {
	if c.Collation != nil {
		return c.Type + " COLLATE " + c.Collation.Name
	}
	return c.Type
}

// Signature changes whenever the column's values would be encoded or compared differently.
func (c *Column) Signature() string {
	return Quote(c.Name) + c.Declared() + "/" + strconv.Itoa(int(c.Kind))
}

// Select is the expression whose result FromSelect takes.
func (c *Column) Select() string {
	switch c.Kind {
	case Bit:
		return "CAST(" + Quote(c.Name) + " AS UNSIGNED)"
	case Float, Double: // printed alone, these lose digits
		return Quote(c.Name) + " * 1e0"
	default:
		return Quote(c.Name)
	}
}

// Quote makes a name an SQL identifier.
func Quote(name string) string {
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}
