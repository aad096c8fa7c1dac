package bench

import (
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"freshet/internal/servers"
)

// measure is one contender's run: its figure, and what its own process used.
type measure struct{ figure, cores, megabytes float64 }

// measured runs a contender. Its process may be nil.
func measured(b *testing.B, process *servers.Process, run func() float64) (m measure) {
	if process == nil {
		return measure{figure: run()}
	}
	before, began := usage(b, process), time.Now()
	m.figure = run()
	after := usage(b, process)
	m.cores, m.megabytes = (after.CPU-before.CPU).Seconds()/time.Since(began).Seconds(), after.PeakMegabytes
	return m
}

func usage(b *testing.B, process *servers.Process) servers.Usage {
	used, err := process.Usage()
	if err != nil {
		b.Fatal(err)
	}
	return used
}

// comparison is a path's runs, ours and a peer's by turns.
type comparison struct {
	path, peer, unit string
	// target is the ratio to reach, or zero. For milliseconds a ratio is theirs over ours.
	target       float64
	ours, theirs []measure
}

var comparisons []*comparison

func compare(path, peer, unit string, target float64) *comparison {
	comparisons = append(comparisons, &comparison{path: path, peer: peer, unit: unit, target: target})
	return comparisons[len(comparisons)-1]
}

func (c *comparison) add(ours, theirs measure) {
	c.ours, c.theirs = append(c.ours, ours), append(c.theirs, theirs)
}

func (c *comparison) ratios() (ratios []float64) {
	for i := range c.ours {
		if ratios = append(ratios, c.ours[i].figure/c.theirs[i].figure); c.unit == "ms" {
			ratios[i] = 1 / ratios[i]
		}
	}
	return ratios
}

func summary(runs []measure, unit string) string {
	middle := slices.SortedFunc(slices.Values(runs), func(a, b measure) int {
		return int(math.Copysign(1, a.figure-b.figure))
	})[len(runs)/2]
	text := fmt.Sprintf("%.0f %s", middle.figure, unit)
	if unit == "ms" {
		text = fmt.Sprintf("%.2f ms", middle.figure)
	}
	if middle.megabytes > 0 {
		text += fmt.Sprintf(", %.2f cores, %.0f MB", middle.cores, middle.megabytes)
	}
	return text
}

func printComparisons() {
	comparisons = slices.DeleteFunc(comparisons, func(c *comparison) bool { return len(c.ours) == 0 })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, c := range comparisons {
		ratios, target := c.ratios(), ""
		if c.target > 0 {
			target = fmt.Sprintf("target %g", c.target)
		}
		fmt.Fprintf(table, "%s\t%.2fx (%.2f to %.2f)\t%s\t%s\t%s: %s\n", c.path, percentile(ratios, 0.5), slices.Min(ratios),
			slices.Max(ratios), target,
			summary(c.ours, c.unit), c.peer, summary(c.theirs, c.unit))
	}
	_ = table.Flush()
}

// chart draws each path that has a target, on a logarithmic scale from half the peer's speed.
func chart() []byte {
	const left, perDoubling, pitch = 430, 75, 26
	x := func(ratio float64) float64 { return left + perDoubling*math.Log2(min(32, max(0.5, ratio))/0.5) }
	var marks strings.Builder
	y := 44
	for _, c := range comparisons {
		if c.target == 0 {
			continue
		}
		ratios, colour := c.ratios(), "#c9711a"
		ratio := percentile(ratios, 0.5)
		if ratio >= c.target {
			colour = "#1f7a8c"
		}
		fmt.Fprintf(&marks, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/>`+
			`<path d="M%.0f %dv22" stroke="#000" stroke-width="2"/><text x="%.0f" y="%[2]d">%.2[11]fx</text>`+"\n",
			left-8, y+13, html.EscapeString(c.path+", against "+c.peer), left, y, x(ratio)-left, colour, x(c.target), y-3,
			x(max(ratio, c.target))+8, ratio)
		y += pitch
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="940" height="%d" font-family="sans-serif" `+
		`font-size="13"><rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="20" font-weight="bold">Times as fast as the peer, on a logarithmic scale. The dashed line is the peer, `+
		`and each black mark a target.</text>
%s<path d="M%.0f 34V%[1]d" stroke="#555" stroke-dasharray="4"/></svg>
`, y+6, marks.String(), x(1))
}
