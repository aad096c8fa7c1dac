package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/invopop/jsonschema"
)

const (
	variablePattern = `\$\{[^}]*\}`
	durationPattern = `^((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+$`
)

// Schema is a JSON Schema of the file, for editors. Parse has the last word.
func Schema() ([]byte, error) {
	reflector := jsonschema.Reflector{
		FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, DoNotReference: true, Anonymous: true, Mapper: durations,
	}
	schema := reflector.Reflect(new(Config))
	schema.Version, schema.Title = "http://json-schema.org/draft-07/schema#", "freshet.yaml" // the latest that all editors know
	schema.PatternProperties = map[string]*jsonschema.Schema{"^x-": jsonschema.TrueSchema}
	complete(schema, reflect.ValueOf(new(Config)))
	return json.Marshal(schema, jsontext.WithIndent("  "))
}

func durations(kind reflect.Type) *jsonschema.Schema {
	switch kind {
	case reflect.TypeFor[time.Duration]():
		return &jsonschema.Schema{Type: "string", Pattern: durationPattern + "|" + variablePattern}
	case reflect.TypeFor[TTL]():
		return &jsonschema.Schema{Type: "string", Pattern: durationPattern + "|^never$|" + variablePattern}
	}
	return nil
}

// complete adds the defaults, and lets a variable stand for any value.
func complete(schema *jsonschema.Schema, value reflect.Value) {
	if value.Kind() == reflect.Pointer {
		value = newSection(value.Type()).Elem()
	}
	switch value.Kind() {
	case reflect.Struct:
		for field, child := range value.Fields() {
			if property, found := schema.Properties.Get(field.Tag.Get("yaml")); found {
				complete(property, child)
			}
		}
	case reflect.Map:
		complete(schema.AdditionalProperties, reflect.Zero(value.Type().Elem()))
	default:
		if !value.IsZero() {
			schema.Default = value.Interface()
			if value.Kind() == reflect.Int64 {
				schema.Default = fmt.Sprint(time.Duration(value.Int()))
			}
		}
		if schema.Type == "integer" || schema.Type == "boolean" || schema.Enum != nil {
			schema.AnyOf = []*jsonschema.Schema{{Type: schema.Type, Enum: schema.Enum}, {Type: "string", Pattern: variablePattern}}
			schema.Type, schema.Enum = "", nil
		}
	}
}

// JSONSchemaExtend says which keys each kind of view takes.
func (View) JSONSchemaExtend(schema *jsonschema.Schema) {
	for _, kind := range slices.Sorted(maps.Keys(viewKeys)) {
		isKind, allowed := jsonschema.NewProperties(), []any{"kind", "ttl"}
		isKind.Set("kind", &jsonschema.Schema{Const: kind})
		for _, key := range slices.Concat(viewKeys[kind].required, viewKeys[kind].optional) {
			allowed = append(allowed, key)
		}
		schema.AllOf = append(schema.AllOf, &jsonschema.Schema{
			If:   &jsonschema.Schema{Properties: isKind, Required: []string{"kind"}},
			Then: &jsonschema.Schema{Required: viewKeys[kind].required, PropertyNames: &jsonschema.Schema{Enum: allowed}},
		})
	}
}
