package testbed

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
)

// Row is a row as the manual says that JSON shows it.
type Row = map[string]any

// document is JSON that MariaDB may have sent as text.
type document struct{ text string }

// Select is the oracle. It shares no code with the product, and uses the binary protocol, which the product does not.
func (b *Bed) Select(query string) []Row {
	b.T.Helper()
	ctx := context.Background()
	conn, err := b.DB.Conn(ctx)
	require.NoError(b.T, err)
	defer conn.Close()
	_, err = conn.ExecContext(ctx, "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'")
	require.NoError(b.T, err)
	statement, err := conn.PrepareContext(ctx, query)
	require.NoError(b.T, err, query)
	defer statement.Close()
	rows, err := statement.QueryContext(ctx)
	require.NoError(b.T, err, query)
	defer rows.Close()
	types, err := rows.ColumnTypes()
	require.NoError(b.T, err)
	result := []Row{}
	for rows.Next() {
		values := make([]any, len(types))
		for i := range values {
			values[i] = &values[i]
		}
		require.NoError(b.T, rows.Scan(values...))
		row := Row{}
		for i, described := range types {
			row[described.Name()] = expected(described, values[i])
		}
		result = append(result, row)
	}
	require.NoError(b.T, rows.Err())
	return result
}

var zeroFill = regexp.MustCompile(`^0+(\d)`)

func expected(described *sql.ColumnType, value any) any {
	raw, isBytes := value.([]byte)
	if !isBytes {
		switch value.(type) {
		case nil, float32, float64:
			return value
		}
		return json.Number(fmt.Sprint(value))
	}
	switch text := string(raw); strings.TrimPrefix(described.DatabaseTypeName(), "UNSIGNED ") {
	case "BIGINT":
		return json.Number(text)
	case "BIT":
		return json.Number(new(big.Int).SetBytes(raw).String())
	case "DECIMAL":
		return zeroFill.ReplaceAllString(text, "$1")
	case "DATETIME":
		return strings.Replace(text, " ", "T", 1)
	case "TIMESTAMP":
		return strings.Replace(text, " ", "T", 1) + "Z"
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "GEOMETRY", "VECTOR":
		return base64.StdEncoding.EncodeToString(raw)
	case "JSON":
		return decode(raw)
	default:
		return document{text}
	}
}

func decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return fmt.Errorf("not JSON: %s", text)
	}
	return value
}

// Differs describes the first difference between the oracle's rows and a reply's.
func Differs(want []Row, got []json.RawMessage) error {
	if len(want) != len(got) {
		return fmt.Errorf("got %d rows, want %d: %.600s, want %.600s", len(got), len(want), fmt.Sprintf("%s", got), fmt.Sprint(want))
	}
	for i := range want {
		row, _ := decode(got[i]).(Row)
		if len(row) != len(want[i]) {
			return fmt.Errorf("row %d is %.600s, want %.600s", i, got[i], fmt.Sprint(want[i]))
		}
		for name, value := range want[i] {
			if shown, present := row[name]; !present || !equal(value, shown) {
				return fmt.Errorf("row %d has %s = %.300s, want %.300s", i, name, fmt.Sprintf("%#v", shown), fmt.Sprintf("%#v", value))
			}
		}
	}
	return nil
}

func equal(want, got any) bool {
	number, isNumber := got.(json.Number)
	switch want := want.(type) {
	case float32:
		parsed, err := strconv.ParseFloat(string(number), 32)
		return isNumber && err == nil && float32(parsed) == want
	case float64:
		parsed, err := number.Float64()
		return isNumber && err == nil && parsed == want
	case document:
		return got == want.text || MariaDB && reflect.DeepEqual(decode([]byte(want.text)), got)
	default:
		return reflect.DeepEqual(want, got)
	}
}
