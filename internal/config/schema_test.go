package config

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"freshet/internal/shop"
)

func TestSchemaAgreesWithTheParser(t *testing.T) {
	text, err := Schema()
	require.NoError(t, err)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("schema.json", document))
	schema, err := compiler.Compile("schema.json")
	require.NoError(t, err)
	assert.Equal(t, "5s", *schema.Properties["max_staleness"].Default)

	for _, c := range []struct {
		old, with string
		valid     bool
	}{
		{"", "", true}, {"keep: 100", "ttl: never", true}, {"keep: 100", "ttl: 1h30m", true}, {"repair:", "x-notes: [1]\nrepair:", true},
		{"bloom: true", "refresh: eager", true}, {"repair:", "loads: {timeout: 1.5s, concurrent: 3}\nrepair:", true},
		{"order_by:", "orderby:", false}, {"    order_by: created_at\n", "", false}, {"keep: 100", "keep: many", false},
		{"keep: 100", "refresh: eager", false}, {"kind: list", "kind: List", false}, {"max_staleness: 5s", "max_staleness: 5", false},
		{"max_staleness: 5s", "max_staleness: never", false}, {", gives: code", "", false}, {"views:", "x-views:", false},
		{"url: ${REDIS_URL}", "loaded: x", false},
	} {
		file := strings.Replace(shop.Config, c.old, c.with, 1)
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(file), &value))
		_, parseErr := parse(file)
		assert.Equal(t, c.valid, parseErr == nil, "the parser, on %q", c.with)
		assert.Equal(t, c.valid, schema.Validate(value) == nil, "the schema, on %q", c.with)
	}
	assert.NoError(t, schema.Properties["shards"].Validate("${SHARDS}"))

	manual, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	views, err := os.ReadFile("../../docs/views.md")
	require.NoError(t, err)
	var documented func(*jsonschema.Schema)
	documented = func(section *jsonschema.Schema) {
		for name, property := range section.Properties {
			assert.True(t, regexp.MustCompile("[`. ]"+name+"[`.:]").Match(append(views, manual...)), "the manual lacks %s", name)
			documented(property)
		}
		if each, ok := section.AdditionalProperties.(*jsonschema.Schema); ok {
			documented(each)
		}
	}
	documented(schema)
}
