package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

const maxFileBytes = 1 << 20

// Error is a fault in the configuration. It never quotes a value, which could be a secret.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Load reads a file, taking ${VAR} from the environment.
func Load(path string) (*Config, error) {
	file, err := os.Open(path)
	var text []byte
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if err != nil {
		return nil, &Error{
			File: path, Message: fmt.Sprintf("%v; name the configuration file with -c FILE, or make one with `freshet init`",
				errors.Unwrap(err)),
		}
	}
	return Parse(path, text, os.LookupEnv)
}

// YAML takes a no-break space for text, and then fails on a later line.
var pastedSpace = regexp.MustCompile(`(?m)^ *([\w-]+:)?\x{a0}`)

// Parse reads a configuration's text. Every error is an *Error.
func Parse(file string, text []byte, env func(string) (string, bool)) (*Config, error) {
	d := &decoder{file: file, env: env, lines: map[string]int{}}
	if len(text) > maxFileBytes {
		return nil, d.fail("", "the file is larger than 1 MiB")
	}
	if at := pastedSpace.FindIndex(text); at != nil {
		return nil, &Error{
			file, 1 + bytes.Count(text[:at[0]], []byte("\n")),
			"a no-break space, as left by pasting from a web page, stands for a space here; retype it",
		}
	}
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")) {
		return nil, &Error{file, 1, "the ``` lines of a Markdown code block were pasted too; remove them"}
	}
	var document, second yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	if err := stream.Decode(&document); errors.Is(err, io.EOF) {
		return nil, d.fail("", "the file is empty; it needs mysql, redis and views")
	} else if err != nil {
		return nil, d.syntax(err)
	}
	if err := stream.Decode(&second); err != nil && !errors.Is(err, io.EOF) {
		return nil, d.syntax(err)
	} else if err == nil && second.Content[0].Tag != "!!null" {
		return nil, &Error{file, second.Line, "a second YAML document begins here; remove the --- line"}
	}
	var cfg *Config
	if err := d.decode("", document.Content[0], reflect.ValueOf(&cfg).Elem()); err != nil {
		return nil, err
	}
	if err := d.validate(cfg); err != nil {
		return nil, err
	}
	return cfg, nil
}

// decoder walks YAML nodes itself, so that variables are expanded after parsing (a secret stays
// text, whatever it holds) and so that each setting's line is known.
type decoder struct {
	file  string
	env   func(string) (string, bool)
	lines map[string]int
	nodes int
}

// fail reports a setting at its line, or at its section's if it is missing.
func (d *decoder) fail(path, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if path != "" {
		message = path + ": " + message
	}
	for path != "" && d.lines[path] == 0 {
		path = path[:max(0, strings.LastIndexByte(path, '.'))]
	}
	return &Error{d.file, d.lines[path], message}
}

var yamlLine = regexp.MustCompile(`line (\d+): (.*)`)

func (d *decoder) syntax(err error) error {
	line, cause := 0, strings.TrimPrefix(err.Error(), "yaml: ")
	if found := yamlLine.FindStringSubmatch(cause); found != nil {
		line, _ = strconv.Atoi(found[1])
		cause = found[2]
	}
	return &Error{d.file, line, "not valid YAML: " + cause + `; save as UTF-8, indent with spaces, and quote values that hold ": " or "{"`}
}

func (d *decoder) decode(path string, node *yaml.Node, target reflect.Value) error {
	d.nodes++
	if d.nodes > maxFileBytes/4 {
		return d.fail(path, "aliases expand to too many values")
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if target.Kind() == reflect.Pointer {
		target.Set(newSection(target.Type()))
		target = target.Elem()
	}
	switch target.Kind() {
	case reflect.Struct, reflect.Map:
		return d.mapping(path, node, target)
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return d.fail(path, "must be a list, such as [a, b]")
		}
		target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			if err := d.decode(path, item, target.Index(i)); err != nil {
				return err
			}
		}
		return nil
	default:
		return d.scalar(path, node, target)
	}
}

// newSection takes a pointer type, and returns one to a value with its defaults.
func newSection(pointer reflect.Type) reflect.Value {
	value := reflect.New(pointer.Elem())
	if section, ok := value.Interface().(defaulter); ok {
		section.setDefaults()
	}
	return value
}

func (d *decoder) mapping(path string, node *yaml.Node, target reflect.Value) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return d.fail(path, "must be a section of `key: value` lines")
	}
	var entries map[string]yaml.Node // the library resolves merge keys and refuses duplicates
	if err := node.Decode(&entries); err != nil {
		return d.syntax(err)
	}
	keyLines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		keyLines[pair[0].Value] = pair[0].Line
	}
	fields := map[string]reflect.Value{}
	if target.Kind() == reflect.Map {
		target.Set(reflect.MakeMap(target.Type()))
	} else {
		for field, value := range target.Fields() {
			if name := field.Tag.Get("yaml"); name != "-" {
				fields[name] = value
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		value, child := entries[key], strings.TrimPrefix(path+"."+key, ".")
		d.lines[child] = keyLines[key]
		if keyLines[key] == 0 {
			d.lines[child] = value.Line
		}
		field, known := fields[key]
		switch {
		case target.Kind() == reflect.Map:
			field = reflect.New(target.Type().Elem()).Elem()
		case path == "" && strings.HasPrefix(key, "x-"): // a place for anchors
			continue
		case !known:
			return d.fail(child, "unknown key; %s", Suggest(key, slices.Sorted(maps.Keys(fields))))
		}
		if err := d.decode(child, &value, field); err != nil {
			return err
		}
		if target.Kind() == reflect.Map {
			target.SetMapIndex(reflect.ValueOf(key), field)
		}
	}
	return nil
}

var variable = regexp.MustCompile(`\$?\$\{[^}]*\}`)

func (d *decoder) scalar(path string, node *yaml.Node, target reflect.Value) (err error) {
	if node.Kind != yaml.ScalarNode || node.Tag == "!!null" {
		return d.fail(path, "needs one value")
	}
	text := variable.ReplaceAllStringFunc(node.Value, func(reference string) string {
		if strings.HasPrefix(reference, "$$") {
			return reference[1:]
		}
		name := reference[2 : len(reference)-1]
		value, set := d.env(name)
		if !set {
			err = d.fail(path, "the variable %s is not set; export it, or write the value here", name)
		}
		return value
	})
	if err != nil {
		return err
	}
	switch field := target.Addr().Interface().(type) {
	case *time.Duration, *TTL:
		duration, err := time.ParseDuration(text)
		_, isTTL := field.(*TTL)
		switch {
		case isTTL && text == "never":
			duration = time.Duration(Never)
		case isTTL && (err != nil || duration <= 0):
			return d.fail(path, "must be a duration with its unit, such as 30m or 24h, or never")
		case err != nil || duration <= 0:
			return d.fail(path, "must be a duration above zero with its unit, such as 500ms, 5s, 10m or 24h")
		}
		target.SetInt(int64(duration))
	case *int:
		*field, err = strconv.Atoi(text)
		if err != nil {
			return d.fail(path, "must be a whole number")
		}
	case *bool:
		if (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(field) != nil {
			return d.fail(path, "must be true or false")
		}
	default:
		target.SetString(text)
	}
	return nil
}

// Suggest names the choice that was probably meant, or else all of them.
func Suggest(typed string, choices []string) string {
	typed = strings.ToLower(typed[:min(len(typed), 100)])
	best, distance := "", min(3, len(typed))
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(typed, strings.ToLower(choice)); d < distance {
			best, distance = choice, d
		}
	}
	if best != "" {
		return "did you mean " + best + "?"
	}
	return "use one of: " + strings.Join(choices, ", ")
}
