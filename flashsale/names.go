package flashsale

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"freshet/flashsale/salestore"
	"freshet/internal/listener"
)

// maxNameLength is that of the columns for keys and users, in characters.
const maxNameLength = 64

var (
	// structuredString is a String of RFC 9651 with any parameters, which mean nothing here.
	structuredString = regexp.MustCompile(`^"(` + stringCharacter + `*)"(?:; *[a-z*][a-z0-9_.*-]*(?:=` + parameterValue + `)?)*$`)
	stringEscapes    = strings.NewReplacer(`\\`, `\`, `\"`, `"`)
)

const (
	stringCharacter = `(?:[ !#-\[\]-~]|\\["\\])`
	parameterValue  = `(?:%?"` + stringCharacter + `*"|[!#-:<-~]+)`
)

// unquote reads a key in the standard's form, such as "cart-17". Any other text is a key as it stands.
func unquote(written string) (key string, quoted bool) {
	if !strings.HasPrefix(written, `"`) {
		return written, false
	}
	match := structuredString.FindStringSubmatch(written)
	if match == nil {
		return written, false
	}
	return stringEscapes.Replace(match[1]), true
}

// withKey keeps the quoted spelling too, since a reservation may be stored under it.
func withKey(request salestore.Request, subject, written string) (salestore.Request, error) {
	key, quoted := unquote(written)
	request.Key = key
	if quoted {
		request.SentQuoted = written
	}
	if !isName(key) && !isName(written) {
		return request, badName(subject)
	}
	return request, nil
}

// isName refuses what MySQL would cut short or, as with a space at the end, take for another name.
// Clients would drop a key of dots from a URL.
func isName(name string) bool {
	if name == "" || name == "." || name == ".." || utf8.RuneCountInString(name) > maxNameLength {
		return false
	}
	return utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl) && strings.TrimSpace(name) == name
}

func badName(subject string) error {
	return listener.BadRequest(subject +
		" must be 1 to 64 characters of UTF-8 other than . and .., with no control character and no space at either end")
}
