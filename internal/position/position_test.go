package position

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOf(t *testing.T) {
	const a, b = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"
	for _, c := range []struct {
		flavor, set string
		want        Position
	}{
		{"mysql", "", 0},
		{"mysql", a + ":1-5:9,\n" + b + ":100-101", 8},
		{"mysql", a + ":1-5:job:1-2", 7},
		{"mysql", a + ":7:3," + a + ":1-5", 6},
		{"mysql", a + ":1-9223372036854775806," + b + ":1-9223372036854775806", Max},
		{"mariadb", "0-1-5,7-2-100", 105},
		{"mariadb", "0-1-18446744073709551615,1-1-2", Max},
	} {
		set, err := ParseSet(c.flavor, c.set)
		require.NoError(t, err)
		assert.Equal(t, c.want, Of(set), c.set)
	}
}

func FuzzToken(f *testing.F) {
	for _, seed := range []string{
		"0123456789abcdef-7", "0123456789abcdef--7", "0123456789abcdef-9007199254740992", "0123456789abcde\"-1", "-",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil {
			return
		}
		require.Regexp(t, `^[0-9a-f]{16}-\d+$`, text)
		require.LessOrEqual(t, token.Position, Max)
		again, err := ParseToken(string(token.Append(nil)))
		require.NoError(t, err)
		require.Equal(t, token, again)
	})
}
