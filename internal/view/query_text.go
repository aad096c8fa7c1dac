package view

import (
	"regexp"
	"slices"
	"strings"

	"freshet/internal/source"
)

const quotedString = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	// landmark matches :key, quoted text, and whatever may open or close a comment.
	landmark       = regexp.MustCompile(`(?s)` + quotedString + "|`[^`]*`" + `|/\*|\*/|--|#|:key\b`)
	versionOpening = regexp.MustCompile(`^/\*M?!(?:\d{5,})?`)
	// Servers differ in whether other runs of digits are a version, or the start of the SQL.
	clearVersion   = regexp.MustCompile(`^/\*M?!(\d{6}\s|(\d{5})?\D)`)
	hintedVariable = regexp.MustCompile("(?i)SET_VAR\\s*\\(\\s*`?(\\w*)")
)

// dialect is what reading a query's text asks of the server.
type dialect interface {
	runsComment(opening string) (bool, error)
	mariaDB() bool
}

// queryText turns a view's SQL into what the server would run, with no comment left. The parser and the server then get the same text.
type queryText struct {
	server dialect
	rest   string
	parts  []string
	// inVersionComment is set inside a comment whose SQL the server runs.
	inVersionComment bool
}

// splitAtKey returns the SQL before, between and after the uses of :key.
func splitAtKey(server dialect, query string) ([]string, error) {
	if strings.Contains(query, "\x00") { // it would end a comment for the server
		return nil, unsupported(`write it as \0 inside a string`, "the view's sql has a NUL character")
	}
	t := &queryText{server: server, rest: query, parts: []string{""}}
	for t.rest != "" {
		if err := t.next(); err != nil {
			return nil, err
		}
	}
	if t.inVersionComment {
		return nil, errOpenComment()
	}
	last := len(t.parts) - 1
	t.parts[last] = strings.TrimRight(t.parts[last], "; \t\r\n")
	return t.parts, nil
}

func errOpenComment() error {
	return unsupported("close it with */", "the view's sql has a comment that does not end")
}

// replace consumes so many bytes, and writes text for them.
func (t *queryText) replace(length int, text string) {
	t.parts[len(t.parts)-1] += text
	t.rest = t.rest[length:]
}

func (t *queryText) keep(length int) { t.replace(length, t.rest[:length]) }

// next reads up to the next landmark, and past it.
func (t *queryText) next() error {
	place := landmark.FindStringIndex(t.rest)
	if place == nil {
		t.keep(len(t.rest))
		return nil
	}
	found := t.rest[place[0]:place[1]]
	t.keep(place[0])
	switch {
	case found == ":key":
		t.replace(len(found), "")
		t.parts = append(t.parts, "")
	case found == "/*":
		return t.comment()
	case found == "*/" && t.inVersionComment:
		t.inVersionComment = false
		t.replace(len(found), " ")
	case found == "*/": // the slash may open a comment
		t.keep(len("*"))
	case found == "--" && !beginsBlank(t.rest[len(found):]): // two signs must not become a comment when one after them is dropped
		t.replace(len("-"), "- ")
	case found == "--", found == "#":
		line, _, _ := strings.Cut(t.rest, "\n")
		t.replace(len(line), " ")
	default:
		t.keep(len(found))
	}
	return nil
}

func beginsBlank(text string) bool {
	const deleteCharacter = 0x7f
	return text == "" || text[0] <= ' ' || text[0] == deleteCharacter
}

// comment reads what follows /*.
func (t *queryText) comment() error {
	inside, _, closed := strings.Cut(t.rest[len("/*"):], "*/")
	if !closed {
		return errOpenComment()
	}
	nested := unsupported("remove one of them", "the view's sql has a comment inside a version comment")
	if t.inVersionComment {
		return nested
	}
	if opening := versionOpening.FindString(t.rest); opening != "" {
		if !clearVersion.MatchString(t.rest) {
			return unsupported("write the version as five or six digits and a space",
				"the view's sql has a comment with an unclear version")
		}
		runs, err := t.server.runsComment(opening)
		if err != nil {
			return err
		}
		if runs {
			t.inVersionComment = true
			t.replace(len(opening), " ")
			return nil
		}
		if strings.Contains(inside, "/*") {
			return nested
		}
	}
	if strings.HasPrefix(inside, "+") && !t.server.mariaDB() {
		if err := judgeHints(inside); err != nil {
			return err
		}
	}
	t.replace(len("/*")+len(inside)+len("*/"), " ")
	return nil
}

// judgeHints refuses those that could change the result. The others choose only a plan, and so can be dropped.
func judgeHints(hints string) error {
	for _, found := range hintedVariable.FindAllStringSubmatch(hints, -1) {
		if !source.OnlyTunes(found[1]) && !strings.EqualFold(found[1], "max_execution_time") {
			return unsupported("remove the hint", "the view's sql sets %s in a hint, which can change its result", found[1])
		}
	}
	return nil
}

var (
	quotedStrings = regexp.MustCompile(`(?s)` + quotedString)
	// The server takes these names for those of stored functions if a space follows, and some others if they are quoted.
	spacedCall = regexp.MustCompile(`(?i)\b(adddate|bit_and|bit_or|bit_xor|count|date_add|date_sub|extract|max|mid|min|position|` +
		`stddev_pop|stddev_samp|subdate|substr|substring|sum|trim|var_pop|var_samp)\s+\(`)
	quotedCall = regexp.MustCompile("`(\\w+)`\\s*\\(")
)

// judgeCalls refuses a call that the parser would take for a built-in function's, and the server for a stored one's.
func judgeCalls(query string) error {
	code := quotedStrings.ReplaceAllString(query, "''")
	for _, call := range []*regexp.Regexp{spacedCall, quotedCall} {
		for _, found := range call.FindAllStringSubmatch(code, -1) {
			name := found[1]
			if slices.Contains(pureFunctions, strings.ToLower(name)) {
				return unsupported("write "+name+"( with no quotes and no space", "the view's sql may call a stored function named %s",
					name)
			}
		}
	}
	return nil
}
