// Package collation decodes and compares text exactly as one server does, by learning from that
// server. No table is built in, so every character set and collation that it has works.
package collation

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/maypok86/otter/v2"
)

// ErrForeign is returned for text that does not survive a trip through the character set.
var ErrForeign = errors.New("has characters that the column's character set lacks")

// Binary is the name of the collation, and the character set, of bytes.
const Binary = "binary"

const (
	pageRunes   = 128
	cachedPages = 1024
	cachedTexts = 16_384
)

// These collations weigh each character alone. The others can weigh neighbours together (Czech ch).
var perCharacter = regexp.MustCompile(
	`^(utf8mb4_0900_a[is]_c[is]|latin1_\w+|[a-z0-9]+_(0900_bin|(nopad_)?bin|(general|unicode|unicode_520|japanese|` +
		`korean)(_nopad)?_ci)|(gbk|gb2312)_chinese_ci)$`)

// Under these, the servers' weight strings disagree with their own comparisons.
var erratic = regexp.MustCompile(`^(big5|gb18030)_chinese_|^tis620_thai_|_czech_cs$|_nopad_ai_cs$`)

var multiLevelOnMariaDB = regexp.MustCompile(`uca1400.*_(as_c.|a._cs)$|_w2$`)

// weights has a text's weight string at each level of comparison. It is nil for foreign text.
type weights [][]byte

type page [pageRunes]weights

// Collation is one collation of one server. It is safe for concurrent use.
type Collation struct {
	*Charset
	Name string
	// Erratic collations decode, but only the server can compare under them.
	Erratic bool

	levels       []string // WEIGHT_STRING clauses
	space        weights  // nil unless trailing spaces are ignored
	ascii        *page    // nil if ASCII characters affect each other
	perCharacter bool
	pages        *otter.Cache[rune, *page]
	texts        *otter.Cache[string, weights]
}

// Learn asks the server about a collation.
func Learn(ctx context.Context, server Server, name string, mariaDB bool) (*Collation, error) {
	charsetName, _, _ := strings.Cut(name, "_")
	charset, err := learnCharset(ctx, server, charsetName)
	if err != nil {
		return nil, err
	}
	c := &Collation{Charset: charset, Name: name, Erratic: erratic.MatchString(name), levels: []string{""}}
	c.pages = otter.Must(&otter.Options[rune, *page]{MaximumSize: cachedPages})
	c.texts = otter.Must(&otter.Options[string, weights]{MaximumSize: cachedTexts})
	if mariaDB && multiLevelOnMariaDB.MatchString(name) {
		c.levels = []string{" LEVEL 1", " LEVEL 2", " LEVEL 3"}
	}
	pads, err := server.evaluate(ctx, []string{c.Literal("a") + " = " + c.Literal("a ")})
	if err != nil {
		return nil, err
	}
	ascii, err := c.learnPage(ctx, 0)
	if err != nil {
		return nil, err
	}
	if pads[0] == "1" {
		c.space = ascii[' ']
	}

	c.ascii = ascii
	var pairs []byte
	for first := range byte(pageRunes) {
		for second := range byte(pageRunes) {
			if ascii[first] != nil && ascii[second] != nil {
				pairs = append(pairs, first, second)
			}
		}
	}
	together, err := c.ask(ctx, []string{string(pairs)})
	if err != nil {
		return nil, err
	}
	apart, _ := c.concatenate(ctx, string(pairs))
	if bytes.Equal(c.appendWeights(nil, together[0]), c.appendWeights(nil, apart)) {
		c.perCharacter = perCharacter.MatchString(name)
	} else {
		c.ascii = nil
	}
	return c, nil
}

// Literal is SQL for the text under this collation. Being hex, it can be nothing but text.
func (c *Collation) Literal(text string) string {
	return fmt.Sprintf("CONVERT(%s USING %s) COLLATE `%s`", utf8Literal(text), c.Charset.Name, c.Name)
}

func utf8Literal(text string) string {
	return "_utf8mb4 X'" + hex.EncodeToString([]byte(text)) + "'"
}

// AppendKey appends bytes that compare as the server compares the text. No key is a prefix of another.
func (c *Collation) AppendKey(ctx context.Context, dst []byte, text string) ([]byte, error) {
	w, err := c.weigh(ctx, text)
	if err == nil && w == nil {
		err = ErrForeign
	}
	return c.appendWeights(dst, w), err
}

func (c *Collation) appendWeights(dst []byte, w weights) []byte {
	for level, weight := range w {
		if c.space != nil && len(c.space[level]) > 0 {
			dst = appendPadded(dst, weight, c.space[level])
			continue
		}
		for _, b := range weight {
			dst = append(dst, b)
			if b == 0 {
				dst = append(dst, 0xff)
			}
		}
		dst = append(dst, 0, 0)
	}
	return dst
}

// appendPadded orders a weight string as if spaces followed it for ever: each space is marked with
// how the next other character compares with a space, and the end counts as a space with none.
func appendPadded(dst, weight, space []byte) []byte {
	const below, end, above = 1, 2, 3
	spaces := 0
	for len(weight) > 0 {
		unit := weight[:min(len(space), len(weight))]
		weight = weight[len(unit):]
		mark := byte(above)
		switch bytes.Compare(unit, space) {
		case 0:
			spaces++
			continue
		case -1:
			mark = below
		}
		for ; spaces > 0; spaces-- {
			dst = append(append(dst, space...), mark)
		}
		dst = append(dst, unit...)
	}
	return append(append(dst, space...), end)
}

func (c *Collation) weigh(ctx context.Context, text string) (weights, error) {
	if c.perCharacter || c.ascii != nil && isASCII(text) {
		return c.concatenate(ctx, text)
	}
	if w, cached := c.texts.GetIfPresent(text); cached {
		return w, nil
	}
	answers, err := c.ask(ctx, []string{text})
	if err != nil {
		return nil, err
	}
	if len(text) <= 256 {
		c.texts.Set(strings.Clone(text), answers[0])
	}
	return answers[0], nil
}

func (c *Collation) concatenate(ctx context.Context, text string) (weights, error) {
	sum := make(weights, len(c.ascii['a']))
	for level := range sum {
		sum[level] = make([]byte, 0, 2*len(text))
	}
	for _, r := range text {
		own, err := c.weighAlone(ctx, r)
		if err != nil || own == nil {
			return nil, err
		}
		for level, weight := range own {
			sum[level] = append(sum[level], weight...)
		}
	}
	return sum, nil
}

// weighAlone returns a character's weights when it has no neighbours.
func (c *Collation) weighAlone(ctx context.Context, r rune) (weights, error) {
	if r < pageRunes && c.ascii != nil {
		return c.ascii[r], nil
	}
	p, cached := c.pages.GetIfPresent(r / pageRunes)
	if !cached {
		var err error
		p, err = c.learnPage(ctx, r/pageRunes)
		if err != nil {
			return nil, err
		}
		c.pages.Set(r/pageRunes, p)
	}
	return p[r%pageRunes], nil
}

func (c *Collation) learnPage(ctx context.Context, number rune) (*page, error) {
	texts := make([]string, pageRunes)
	for i := range texts {
		texts[i] = string(number*pageRunes + rune(i))
	}
	answers, err := c.ask(ctx, texts)
	if err != nil {
		return nil, err
	}
	return (*page)(answers), nil
}

func (c *Collation) ask(ctx context.Context, texts []string) ([]weights, error) {
	var expressions []string
	for _, text := range texts {
		expressions = append(expressions, "CONVERT("+c.Literal(text)+" USING utf8mb4)")
		for _, level := range c.levels {
			expressions = append(expressions, "WEIGHT_STRING("+c.Literal(text)+level+")")
		}
	}
	values, err := c.server.evaluate(ctx, expressions)
	if err != nil {
		return nil, err
	}
	answers := make([]weights, len(texts))
	for i, text := range texts {
		own := values[i*(1+len(c.levels)):][:1+len(c.levels)]
		if own[0] != text {
			continue
		}
		for _, weight := range own[1:] {
			answers[i] = append(answers[i], []byte(weight))
		}
		if strings.Contains(c.Name, "_0900_as_") {
			answers[i] = splitLevels(answers[i][0])
		}
	}
	return answers, nil
}

// MySQL's accent-sensitive collations give all levels in one string, with a zero weight between them.
func splitLevels(joined []byte) weights {
	levels := make(weights, 4)
	for level := 0; len(joined) >= 2; joined = joined[2:] {
		if joined[0] == 0 && joined[1] == 0 && level < len(levels)-1 {
			level++
		} else {
			levels[level] = append(levels[level], joined[:2]...)
		}
	}
	return levels
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
