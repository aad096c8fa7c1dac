package column_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/column"
)

func sortKey(t *testing.T, c *column.Column, text string) string {
	value, err := c.FromSelect([]byte(text))
	require.NoError(t, err)
	key, err := column.Order{c}.AppendKey(nil, []column.Value{value})
	require.NoError(t, err)
	return column.Rank(string(key))
}

func TestNumbersSortAsTheirValues(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 1)), column.New("n", "decimal(30,3)", nil)
	draw := func() (string, *big.Rat) {
		text := fmt.Sprintf("%s%d.%03d", []string{"", "-"}[random.IntN(2)], random.Uint64()>>random.IntN(65), 1+random.IntN(3)*450)
		value, _ := new(big.Rat).SetString(text)
		return text, value
	}
	for range 5000 {
		a, aValue := draw()
		b, bValue := draw()
		require.Equal(t, aValue.Cmp(bValue), strings.Compare(sortKey(t, c, a), sortKey(t, c, b)), "%s and %s", a, b)
	}
}

func TestTimesSortAsTheirValues(t *testing.T) {
	random, c := rand.New(rand.NewPCG(2, 2)), column.New("at", "datetime(6)", nil)
	const layout = "2006-01-02 15:04:05.000000"
	for range 5000 {
		a := time.UnixMicro(random.Int64N(1<<55) - 1<<54).UTC()
		b := a.Add(time.Duration((random.Int64N(3)-1)<<random.IntN(50)) * time.Microsecond)
		require.Equal(t, a.Compare(b), strings.Compare(sortKey(t, c, a.Format(layout)), sortKey(t, c, b.Format(layout))), "%v and %v", a, b)
	}
}

func TestNullSortsLowestAndASortKeyReadsBack(t *testing.T) {
	order := column.Order{column.New("a", "bigint", nil), column.New("b", "int", nil)}
	var previous string
	for _, first := range []column.Value{{Null: true}, {Text: "-9223372036854775808"}, {Text: "-1"}, {Text: "0"}, {Text: "10"}} {
		key, err := order.AppendKey(nil, []column.Value{first, {Text: "7"}})
		require.NoError(t, err)
		assert.Greater(t, string(key), previous)
		previous = string(key)

		operands, err := order.ReadKey(t.Context(), string(key))
		require.NoError(t, err)
		assert.Equal(t, column.Operand("7"), *operands[1])
		if first.Null {
			assert.Nil(t, operands[0])
		} else {
			assert.Equal(t, column.Operand(first.Text), *operands[0])
		}
	}
}

func TestAValueFromARequestIsNeverSQL(t *testing.T) {
	for _, declared := range []string{"int", "decimal(9,2)", "double", "date", "datetime(3)", "time", "year"} {
		for _, text := range []string{"1 OR 1", "1'", "2020-01-01'--", "0x10", "1;", "", "NULL", "1\x00"} {
			_, err := column.New("c", declared, nil).Parse(text)
			assert.Error(t, err, "%q as %s", text, declared)
		}
	}
}
