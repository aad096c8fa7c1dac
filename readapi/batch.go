package readapi

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"

	"freshet/internal/listener"
	"freshet/internal/reader"
)

var errBatchShape = listener.BadRequest(`the body must be {"keys":["1","2"]}`)

// batchKeys stops at the first key too many, however long the body is. With no error, the keys are never nil.
func batchKeys(body []byte) ([]string, error) {
	texts := []string{}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	follows := func(wanted ...string) bool {
		for _, text := range wanted {
			token, err := decoder.ReadToken()
			if err != nil || token.String() != text || (token.Kind() == '"') != (text == "keys") {
				return false
			}
		}
		return true
	}
	if !follows("{", "keys", "[") {
		return nil, errBatchShape
	}
	for decoder.PeekKind() == '"' || decoder.PeekKind() == '0' {
		if len(texts) == reader.MaxKeys {
			return nil, reader.ErrTooManyKeys
		}
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, errBatchShape
		}
		texts = append(texts, token.String())
	}
	if !follows("]", "}") {
		return nil, errBatchShape
	}
	_, err := decoder.ReadToken()
	if !errors.Is(err, io.EOF) {
		return nil, errBatchShape
	}
	return texts, nil
}
