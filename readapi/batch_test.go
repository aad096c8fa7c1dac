package readapi

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"freshet/internal/reader"
)

func TestBatchKeys(t *testing.T) {
	keys, err := batchKeys([]byte(` { "keys" : ["a\u0062", 12, -1.50, ""] }` + "\r\n"))
	assert.NoError(t, err)
	assert.Equal(t, []string{"ab", "12", "-1.50", ""}, keys)

	for _, body := range []string{
		``, `[]`, `{}`, `{"keys":null}`, `{"keys":"["}`, `{"keys":[null]}`, `{"keys":[[1]]}`, `{"keys":[1,]}`, `{"keys":[1]`,
		`{"keys":[1],"more":1}`, `{"Keys":[1]}`, `{"keys":[1]}{}`, `{"keys":["\ud800"]}`,
	} {
		_, err := batchKeys([]byte(body))
		assert.Equal(t, errBatchShape, err, body)
	}
	_, err = batchKeys([]byte(`{"keys":[` + strings.Repeat("1,", reader.MaxKeys) + `1 and the rest is not read`))
	assert.Equal(t, reader.ErrTooManyKeys, err)
}
