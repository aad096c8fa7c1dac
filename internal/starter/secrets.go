package starter

import (
	"regexp"
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/source"
)

// The patterns here match names as spaced gives them. A wrong guess at a secret costs the user one comment mark,
// and a missed one publishes it, so they lean towards secrets.
const (
	secretKeys = `(api|access|private|priv|activation|auth|authentication|license|licence|encryption|signing|session|consumer|master|` +
		`app|client|server|login|remember|reset|recovery|security|shared|stripe|webhook|ssh|hmac|unsubscribe|confirmation|` +
		`verification|invite) ?keys?`
	secretCodes = `(access|activation|auth|authorization|backup|confirm|confirmation|invitation|invite|login|recovery|reset|security|` +
		`sms|unlock|verification|verify|factor|time|magic|salted) ?(codes?|hash|digest|answers?|seeds?)`
	secretWords = `pass ?(wo?r)?ds?|passphrases?|passcodes?|passkeys?|secrets?|credentials?|magic ?links?|` + secretKeys + `|` + secretCodes
)

var (
	wordStart  = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)
	notLetters = regexp.MustCompile(`[^a-z]+`)

	// A pattern without a leading space also matches the end of a word, as in userpassword.
	secretColumn = regexp.MustCompile(`passw|secret(key|hash)|(pwd|token|tokenhash|` + secretWords + `) |` +
		` (pass|passhash|pw|pwhash|salt|otp|totp|hotp|mfa|tfa|pin|cvv|cvc|ssn|nonce|jwt|bearer|cookies?|mnemonic|seed phrase) |` +
		` ((access|api|auth|refresh|session) tokens|(key|remember) (hash|digest)|authentication string|(card|cc) ?(number|num|no)) |` +
		`sess(ion)? ?data `)
	// aboutASecret describes one, as token_type does.
	aboutASecret = regexp.MustCompile(` (count|type|name|length|attempts|enabled|required|expires|expiry) $`)
	sessionID    = regexp.MustCompile(`sess(ion)? ?id | sid `)
	// vagueSecret is a secret only beside a password, where it tends to reset one.
	vagueSecret = regexp.MustCompile(`^ (key|code|hash) $`)

	secretTable  = regexp.MustCompile(`(` + secretWords + `) | (oauth|webauthn|mfa|totp|otps?|nonces?|two factor) |(tokens?| apis?) $`)
	sessionTable = regexp.MustCompile(`sessions? | sess `)
	sessionState = regexp.MustCompile(` (payload|data|session|value|vars|bytes|content|contents) $`)
)

// spaced turns apiKey2 and API_KEY into " api key ".
func spaced(name string) string {
	name = strings.ToLower(wordStart.ReplaceAllString(name, "$1$3 $2$4"))
	return notLetters.ReplaceAllString(" "+name+" ", " ")
}

// isSecretColumn reports whether a column looks as if it holds a credential.
func isSecretColumn(table *source.Table, c *column.Column) bool {
	name := spaced(c.Name)
	switch {
	case isDate(c), strings.HasPrefix(c.Type, "tinyint"), aboutASecret.MatchString(name):
		return false
	case c.Kind == column.Integer && strings.HasSuffix(name, " id "): // a row's number, such as token_id
		return false
	case vagueSecret.MatchString(name):
		return secretTable.MatchString(spaced(table.Name.Table)) || hasColumn(table, secretColumn)
	}
	return secretColumn.MatchString(name) || sessionID.MatchString(name)
}

// isSecretTable reports whether a table looks as if it exists to hold credentials.
func isSecretTable(table *source.Table) bool {
	name := spaced(table.Name.Table)
	if secretTable.MatchString(name) {
		return true
	}
	isSessions := sessionTable.MatchString(name)
	for _, key := range table.PrimaryKey {
		c := table.Column(key)
		if c == nil {
			continue
		}
		// Cursors hold the primary key even where columns leaves it out. A session's text key is its cookie.
		if isSecretColumn(table, c) || isSessions && c.Kind != column.Integer {
			return true
		}
	}
	return isSessions && hasColumn(table, sessionState)
}

func hasColumn(table *source.Table, pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(table.Columns, func(c *column.Column) bool { return pattern.MatchString(spaced(c.Name)) })
}

func isDate(c *column.Column) bool {
	return c.Kind == column.Date || c.Kind == column.DateTime || c.Kind == column.Timestamp
}
