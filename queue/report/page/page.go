// Package page writes a usage report as one HTML page. The page has no script
// and loads nothing, and its size follows the number of steps, not of tasks.
package page

import (
	_ "embed"
	"html/template"
	"io"
	"strings"

	"kaldiq/queue/report"
	"kaldiq/queue/text"
)

//go:embed page.html
var pageTemplate string

// What a browser still shows at once.
const (
	maxBars        = 4000
	maxBarsPerStep = 60
	maxGroups      = 200
)

// view is what the template shows.
type view struct {
	Title    string
	Usage    *report.Usage
	Failures *report.Failures
	Timeline timeline
	Groups   []*report.Group
	// Unshown counts the failed tasks that are in none of Groups.
	Unshown int
}

// Write writes the page about the folder called title.
func Write(out io.Writer, title string, usage *report.Usage, failures *report.Failures) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"printable": text.Printable,
		"count":     report.Count,
		"name":      breakable,
		"text":      report.Show[string],
		"memory":    memoryBarsOf,
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	mostBars := min(maxBars/max(len(usage.Steps), 1), maxBarsPerStep)
	v := view{Title: title, Usage: usage, Failures: failures, Timeline: timelineOf(usage, mostBars), Unshown: failures.Failed}
	for group := range failures.Groups() {
		v.Groups, v.Unshown = append(v.Groups, group), v.Unshown-group.Count
		if len(v.Groups) == maxGroups {
			break
		}
	}
	return page.Execute(out, v)
}

// breakable writes a name so that a line may break after a slash, and between the words
// of a long part. To a browser, all of a path is one word, which it breaks anywhere.
func breakable(name string) template.HTML {
	const longPart = 20
	var parts []string
	for part := range strings.SplitSeq(template.HTMLEscapeString(text.Printable(name)), "/") {
		if len(part) > longPart {
			part = strings.ReplaceAll(strings.ReplaceAll(part, "_", "_<wbr>"), ".", ".<wbr>")
		}
		parts = append(parts, part)
	}
	return template.HTML(strings.Join(parts, "/<wbr>"))
}
