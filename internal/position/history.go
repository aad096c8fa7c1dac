package position

import (
	"strconv"
	"strings"
)

// History is the highest transaction that a server has from each writer: a UUID with its tag, or MariaDB's domain and server id.
// Unlike a position, it can be compared between servers.
type History map[string]uint64

// ParseHistory reads a GTID set of either flavour, and passes over what it cannot read.
func ParseHistory(gtids string) History {
	history := History{}
	for item := range strings.SplitSeq(gtids, ",") {
		server, rest, isMySQL := strings.Cut(strings.TrimSpace(item), ":")
		if !isMySQL {
			dash := strings.LastIndexByte(server, '-')
			history.add(server[:max(0, dash)], server)
			continue
		}
		writer := server
		for part := range strings.SplitSeq(rest, ":") {
			isRange := history.add(writer, part)
			if !isRange {
				writer = server + ":" + part
			}
		}
	}
	return history
}

// add notes the number at the end of the text, and reports whether there was one.
func (h History) add(writer, text string) bool {
	last, err := strconv.ParseUint(text[strings.LastIndexByte(text, '-')+1:], 10, 64)
	if err == nil {
		h[writer] = max(h[writer], last)
	}
	return err == nil
}

// Shares reports whether both have transactions of one writer.
func (h History) Shares(other History) bool {
	for writer := range other {
		if h[writer] > 0 {
			return true
		}
	}
	return false
}

// Covers reports whether this history has got as far as the other with each writer.
func (h History) Covers(other History) bool {
	for writer, last := range other {
		if h[writer] < last {
			return false
		}
	}
	return true
}
