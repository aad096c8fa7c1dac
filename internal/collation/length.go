package collation

import (
	"bytes"
	"context"

	"golang.org/x/text/unicode/norm"
)

// ligatures are the letters that some collation holds equal to two or three others, as ß is to ss.
const ligatures = "ßæœþåäöüĳǆǉǌǳﬀﬁﬂﬃﬄﬆ"

// ShortestLength returns how few characters a text that equals this one can have. It allows for padding,
// combining marks, ignored characters and ligatures, but not for symbols such as ㎒.
func (c *Collation) ShortestLength(ctx context.Context, text string) (int, error) {
	text = norm.NFC.String(text)
	whole, err := c.weigh(ctx, text)
	if err != nil || whole == nil {
		return 0, err
	}
	// Only the first level tells which letters a text has.
	letters := map[string]bool{}
	longest := 0
	for _, letter := range text + ligatures {
		own, err := c.weighAlone(ctx, letter)
		if err != nil {
			return 0, err
		}
		if own != nil {
			letters[string(own[0])] = true
			longest = max(longest, len(own[0]))
		}
	}

	weight := whole[0]
	for c.space != nil && len(c.space[0]) > 0 && bytes.HasSuffix(weight, c.space[0]) {
		weight = weight[:len(weight)-len(c.space[0])]
	}
	count := 0
	for len(weight) > 0 {
		size := min(longest, len(weight))
		for size > 0 && !letters[string(weight[:size])] {
			size--
		}
		if size > 0 { // otherwise neighbours were weighed together, and go uncounted
			count++
		}
		weight = weight[max(size, 1):]
	}
	return count, nil
}
