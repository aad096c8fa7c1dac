package starter

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"freshet/internal/config"
)

// The variables that stand for addresses which hold a password.
const (
	DSNVariable   = "MYSQL_DSN"
	RedisVariable = "REDIS_URL"
)

// text/template would keep the linker from dropping unused methods, which adds 16 MB to the program.
const opening = `# Drafted by freshet init. Keep the views that you read, and delete the rest.
# For an editor to complete and check this file, see: freshet schema --help
name: %s # prefixes Redis keys; give each deployment its own

mysql:
  dsn: %s # user:password@tcp(host:3306)/database
redis:
  url: %s
# kafka: # only to split the roles over processes, or to rebuild Redis from snapshots
#   brokers: [127.0.0.1:9092]

api: # GET /v1/views/%s
  listen: 127.0.0.1:8080
admin: # the dashboard, metrics and probes
  listen: 127.0.0.1:8081

max_staleness: 5s # no answer is older than this, whatever fails

# A list is updated in place. A group is dropped on a change, and loaded by the next read.
# Where many reads find no rows, add to the view: bloom: true
# Whoever can reach the API can read these columns. What looks like a credential is commented out.
views:`

// Print writes the draft as YAML, with no password.
func (d *Draft) Print(out io.Writer) error {
	address := func(variable, text string) string {
		if d.Secrets()[variable] != "" {
			return "${" + variable + "}"
		}
		return value(text)
	}
	text := fmt.Sprintf(opening, value(d.name), address(DSNVariable, d.dsn), address(RedisVariable, d.redisURL), d.Example())
	for _, p := range d.proposals {
		text += p.yaml()
	}
	for _, reason := range d.leftOut {
		text += "\n# Left out: " + comment(reason) + "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}

// yaml writes what looks secret as comments that are valid once their "# " is taken off.
func (p proposal) yaml() string {
	about, margin := comment(p.about), "  "
	if p.secret {
		about, margin = "looks secret: "+about, "  # "
	}
	lines := []string{
		value(p.name) + ": # " + about,
		"  kind: " + string(p.spec.Kind),
		"  table: " + value(p.spec.Table),
		"  key: " + value(p.spec.Key),
	}
	if p.spec.Kind == config.List {
		lines = append(lines, "  order_by: "+value(p.spec.OrderBy), fmt.Sprintf("  keep: %d # later pages come from MySQL", p.spec.Keep))
	}
	lines = append(lines, p.columnLines()...)
	return "\n" + margin + strings.Join(lines, "\n"+margin) + "\n"
}

func (p proposal) columnLines() []string {
	if len(p.withheld) == 0 {
		return []string{"  columns: " + value(p.spec.Columns)}
	}
	lines := []string{"  columns:"}
	for _, name := range p.spec.Columns {
		lines = append(lines, "    - "+value(name))
	}
	for _, name := range p.withheld {
		lines = append(lines, "    # - "+value(name)+" # looks secret")
	}
	return lines
}

// value is YAML on one line for a text or a list of them, in which nothing is taken for a variable.
func value(v any) string {
	var node yaml.Node
	_ = node.Encode(v) // texts cannot fail
	for _, each := range append(node.Content, &node) {
		each.Value = strings.ReplaceAll(each.Value, "${", "$${")
		if each.Kind == yaml.SequenceNode {
			each.Style = yaml.FlowStyle
		} else if comment(each.Value) != each.Value {
			each.Style = yaml.DoubleQuotedStyle
		}
	}
	text, _ := yaml.Marshal(&node)
	return strings.TrimSpace(string(text))
}

// comment keeps a name from ending the line that it is on.
func comment(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}
