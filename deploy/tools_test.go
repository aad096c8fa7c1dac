// Package deploy checks the deployment files with their own tools, and runs what they say on local servers.
package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var packages = map[string][2]string{"docker-compose": {"docker-compose", "5.5.1"}, "kubectl": {"kubernetes-client", "1.34.3"}}

func tool(t *testing.T, name string, args ...string) string {
	path, err := exec.LookPath(name) // promtool, which conda-forge lacks
	if pinned, found := packages[name]; found {
		path, err = servers.Installer{Progress: os.Stderr}.Program(t.Context(), name, pinned[0], pinned[1])
	}
	require.NoError(t, err)
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), path, args...)
	command.Stderr = &complaints
	output, err := command.Output()
	require.NoError(t, err, "%s%s", output, &complaints)
	return string(output)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestAlertsFireAndHaveRunbooks(t *testing.T) {
	tool(t, "promtool", "check", "config", "prometheus/prometheus.yml")
	tool(t, "promtool", "test", "rules", "prometheus/alerts_test.yml")
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "prometheus/alerts.yml")), &file))
	require.NotEmpty(t, file.Groups[0].Rules)
	for _, rule := range file.Groups[0].Rules {
		assert.Contains(t, read(t, "prometheus/alerts_test.yml"), "alertname: "+rule.Alert+"\n")
		page, anchor, _ := strings.Cut(rule.Annotations["runbook_url"], "#")
		assert.Regexp(t, "(?i)\n### "+strings.ReplaceAll(anchor, "-", " ")+"\n", read(t, filepath.Join("..", page)), rule.Alert)
	}
}

func TestPanelsAreValidQueries(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "grafana/freshet.json")), &dashboard))
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{
				"record": fmt.Sprint("panel", len(rules)), "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"),
			})
		}
	}
	text, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "panels", "rules": rules}}})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "panels.yml")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	assert.Regexp(t, `SUCCESS: \d\d rules found`, tool(t, "promtool", "check", "rules", file))
}

// namedMetrics are those that a panel or an alert relies on.
func namedMetrics(t *testing.T) []string {
	return regexp.MustCompile(`\b(freshet|process)_\w+`).FindAllString(read(t, "grafana/freshet.json")+read(t, "prometheus/alerts.yml"), -1)
}
