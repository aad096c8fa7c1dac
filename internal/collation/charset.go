package collation

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Charset turns a column's stored bytes into UTF-8.
type Charset struct {
	Name string

	server     Server
	utf8       bool
	asciiAlike bool
	singleByte []string // the character of each byte; "" where none converts back
}

func learnCharset(ctx context.Context, server Server, name string) (*Charset, error) {
	c := &Charset{Name: name, server: server, utf8: strings.HasPrefix(name, "utf8") || name == Binary}
	if c.utf8 {
		return c, nil
	}
	facts, err := server.evaluate(ctx, []string{
		"(SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = '" + name + "')",
		"LENGTH(CONVERT('a' USING " + name + "))",
	})
	if err != nil || facts[1] != "1" {
		return c, err
	}
	singles := make([]string, utf8.RuneSelf, 256)
	if facts[0] == "1" {
		singles = singles[:256]
	}
	for i := range singles {
		singles[i] = string([]byte{byte(i)})
	}
	characters, err := c.convert(ctx, singles)
	if err != nil {
		return nil, err
	}
	c.asciiAlike = strings.Join(characters[:utf8.RuneSelf], "") == strings.Join(singles[:utf8.RuneSelf], "")
	if len(characters) == 256 {
		c.singleByte = characters
	}
	return c, nil
}

// Decode returns ErrForeign for bytes that no Unicode text converts back to.
// Text beyond ASCII in a multi-byte set other than UTF-8 costs a round trip.
func (c *Charset) Decode(stored string) (string, error) {
	switch {
	case c.utf8 && !utf8.ValidString(stored):
		return "", ErrForeign
	case c.utf8, stored == "", c.asciiAlike && isASCII(stored):
		return stored, nil
	case c.singleByte != nil:
		var text strings.Builder
		for i := range len(stored) {
			character := c.singleByte[stored[i]]
			if character == "" {
				return "", ErrForeign
			}
			text.WriteString(character)
		}
		return text.String(), nil
	}
	texts, err := c.convert(context.Background(), []string{stored})
	if err != nil {
		return "", err
	}
	if texts[0] == "" {
		return "", ErrForeign
	}
	return texts[0], nil
}

func (c *Charset) convert(ctx context.Context, stored []string) ([]string, error) {
	expressions := make([]string, len(stored))
	for i, bytes := range stored {
		text := fmt.Sprintf("CONVERT(CONVERT(X'%x' USING %s) USING utf8mb4)", bytes, c.Name)
		expressions[i] = fmt.Sprintf("IF(HEX(CONVERT(%s USING %s)) = '%X', %[1]s, '')", text, c.Name, bytes)
	}
	return c.server.evaluate(ctx, expressions)
}
