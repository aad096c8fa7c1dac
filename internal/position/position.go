// Package position orders everything that Freshet sees of a source: changes, loads and answers.
package position

import (
	"errors"
	"strconv"
	"strings"
)

// Timeline names one run of one MySQL server process. Positions compare only within a timeline.
type Timeline string

// TimelineLength is the number of hex digits in a timeline.
const TimelineLength = 16

// Position counts the transactions in a GTID set.
type Position int64

// Max is the highest position that Lua, which has only doubles, holds exactly.
const Max Position = 1<<53 - 1

// Token is a position that clients carry from one answer to the next read.
type Token struct {
	Timeline Timeline
	Position Position
}

// ErrBadToken is returned by ParseToken.
var ErrBadToken = errors.New("token is not one that this API gave")

// Append writes the token as clients see it.
func (t Token) Append(dst []byte) []byte {
	return strconv.AppendInt(append(append(dst, t.Timeline...), '-'), int64(t.Position), 10)
}

// ParseToken reads what Append wrote.
func ParseToken(text string) (Token, error) {
	timeline, digits, _ := strings.Cut(text, "-")
	at, err := strconv.ParseUint(digits, 10, 53)
	if err != nil || len(timeline) != TimelineLength || strings.Trim(timeline, "0123456789abcdef") != "" {
		return Token{}, ErrBadToken
	}
	return Token{Timeline(timeline), Position(at)}, nil
}
