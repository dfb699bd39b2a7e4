package mapping

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/text"
)

// layout is what an input's rows mean: the command, and the options that come from columns, with their placeholders found.
type layout struct {
	*Options
	// names is nil unless the columns have some.
	names   []string
	words   []word
	perItem []optionTemplate
	// width is the highest column that is used.
	width int
}

type optionTemplate struct {
	name  string
	value word
}

type word []part

// part is some text, or a placeholder.
type part struct {
	kind partKind
	text string
	// column counts from 1.
	column int
	edit   func(string) string
	spot   spot
}

type partKind int

const (
	literal partKind = iota
	wholeItem
	oneColumn
	taskNumber
)

// pathEdits are GNU parallel's, by what ends a placeholder: {/.}, {2//}, {wav.}.
var pathEdits = []struct {
	suffix string
	edit   func(string) string
}{
	{"", unchanged},
	{"/.", func(s string) string { return withoutExtension(baseName(s)) }},
	{"//", dirName},
	{"/", baseName},
	{".", withoutExtension},
}

func unchanged(s string) string { return s }

func baseName(s string) string { return s[strings.LastIndexByte(s, '/')+1:] }

func withoutExtension(s string) string { return strings.TrimSuffix(s, path.Ext(s)) }

// dirName is dirname(1). Unlike path.Dir, it leaves "./" and ".." as they are.
func dirName(s string) string {
	parent, _ := path.Split(strings.TrimRight(s, "/"))
	switch parent = strings.TrimRight(parent, "/"); {
	case parent != "":
		return parent
	case strings.HasPrefix(s, "/"):
		return "/"
	}
	return "."
}

var (
	braces = regexp.MustCompile(`\{[^{}]*\}`)
	number = regexp.MustCompile(`^[1-9]\d{0,5}$`)
	// plainName is what looks meant for a column, such as lr or optim.lr, with any path edit after it.
	plainName = regexp.MustCompile(`^([\pL_][\pL\pN_-]*(?:\.[\pL\pN_-]+)*)[/.]*$`)
	// parallelOnly has GNU parallel's further placeholders.
	parallelOnly = regexp.MustCompile(`^(##|=.*=|\+[/.]+|/?\.\.)$`)
)

const ownBracesHint = "if the braces are the command's own, choose another placeholder with -I"

// newLayout takes the columns' names, if they have any.
func newLayout(o *Options, names []string) (l *layout, err error) {
	l = &layout{Options: o, names: names}
	hint := ownBracesHint
	if o.Header && len(names) == 1 {
		hint = "if this line is a title above the header, remove it"
	} else if o.Header {
		hint = "the header must be the first row, and " + hint
	}
	command := o.spelledOut()
	scripts := findScripts(command)
	for i, typed := range command {
		language, isScript := scripts[i]
		isScript = isScript && !o.pasted
		var parsed word
		if o.Placeholder != "" {
			parsed = splitAt(typed, o.Placeholder)
		} else if parsed, err = l.parse(typed, isScript); err != nil {
			return nil, fmt.Errorf("the command %w; %s", err, hint)
		}
		if isScript {
			parsed.locate(language)
		}
		l.words = append(l.words, parsed)
	}
	if o.Shards == 0 && !slices.ContainsFunc(l.words, word.hasPlaceholder) {
		l.words = append(l.words, word{{kind: wholeItem, edit: unchanged}})
	}
	for _, option := range o.FromColumns {
		parsed, err := l.parse(option.Text, false)
		if err != nil {
			return nil, fmt.Errorf("--%s %w", option.Name, err)
		}
		l.perItem = append(l.perItem, optionTemplate{option.Name, parsed})
	}
	return l, nil
}

// spelledOut is the command with the bash that it needs, if it is left out or is an exported function.
func (o *Options) spelledOut() []string {
	if len(o.Command) == 0 {
		return []string{"bash", "-c"} // and the item comes last
	}
	if _, isFunction := os.LookupEnv("BASH_FUNC_" + o.Command[0] + "%%"); isFunction && !o.pasted {
		if _, err := exec.LookPath(o.Command[0]); err != nil {
			return slices.Concat([]string{"bash", "-c", `"$0" "$@"`}, o.Command)
		}
	}
	return o.Command
}

func splitAt(typed, placeholder string) (w word) {
	for i, between := range strings.Split(typed, placeholder) {
		if i > 0 {
			w = append(w, part{kind: wholeItem, edit: unchanged})
		}
		if between != "" {
			w = append(w, part{text: between})
		}
	}
	return w
}

func (l *layout) parse(typed string, isScript bool) (w word, err error) {
	done := 0
	for _, at := range braces.FindAllStringIndex(typed, -1) {
		inside := typed[at[0]+1 : at[1]-1]
		if strings.HasSuffix(typed[:at[0]], "$") && (plainName.MatchString(inside) || isScript && inside != "") {
			continue // a shell's ${name}, or a script's ${1}
		}
		placeholder, err := l.placeholder(inside)
		if err != nil {
			return nil, err
		} else if placeholder.kind == literal {
			continue
		}
		if at[0] > done {
			w = append(w, part{text: typed[done:at[0]]})
		}
		w, done = append(w, placeholder), at[1]
		l.width = max(l.width, placeholder.column)
	}
	if done < len(typed) {
		w = append(w, part{text: typed[done:]})
	}
	return w, nil
}

// placeholder reads what is between two braces. Without columns, the {2} of a regular expression stays as it is.
func (l *layout) placeholder(inside string) (part, error) {
	switch {
	case inside == "#":
		return part{kind: taskNumber}, nil
	case inside == "%":
		return part{}, errors.New("uses GNU parallel's job slot, {%}; here --gpu 1 gives each task a GPU of its own, and {#} is its number")
	case l.Shards > 0:
		return part{}, nil
	}
	for _, candidate := range pathEdits {
		name, found := strings.CutSuffix(inside, candidate.suffix)
		switch column := l.columnNamed(name); {
		case !found:
		case name == "":
			return part{kind: wholeItem, edit: candidate.edit}, nil
		case column > 0:
			return part{kind: oneColumn, column: column, edit: candidate.edit}, nil
		case l.hasColumns() && number.MatchString(name):
			column, _ = strconv.Atoi(name)
			return part{kind: oneColumn, column: column, edit: candidate.edit}, nil
		}
	}
	name := plainName.FindStringSubmatch(inside)
	if name == nil && slices.ContainsFunc(l.names, func(known string) bool {
		return !plainName.MatchString(known) && len(known) > 4 && text.Differ(known, inside) <= 2
	}) {
		name = []string{inside, inside} // such as {learning rat}
	}
	switch {
	case parallelOnly.MatchString(inside):
		return part{}, fmt.Errorf("uses {%s}, which is GNU parallel's; here there are {}, {#}, {.}, {/}, {/.}, {//} and columns", inside)
	case name == nil:
	case l.names != nil:
		return part{}, fmt.Errorf("uses {%s}%s, but %s", inside, text.DidYouMean("{%s}", name[1], l.names), describeColumns(l.names))
	case l.CSV:
		return part{}, fmt.Errorf("uses {%s}, but columns have names only with --header", inside)
	}
	return part{}, nil
}

// columnNamed counts from 1, and is 0 for none. A name may be in any case, unless that fits several.
func (l *layout) columnNamed(name string) int {
	if i := slices.Index(l.names, name); i >= 0 {
		return i + 1
	}
	fits := func(known string) bool { return strings.EqualFold(known, name) }
	first := slices.IndexFunc(l.names, fits)
	if slices.ContainsFunc(l.names[first+1:], fits) {
		return 0
	}
	return first + 1
}

func (w word) hasPlaceholder() bool {
	return slices.ContainsFunc(w, func(p part) bool { return p.kind != literal })
}

// fill is one pass, so an item's own braces stay text. The item must have the columns that are used.
func (w word) fill(task queue.Task, it item) string {
	var out strings.Builder
	for _, p := range w {
		for i, value := range p.values(task, it) {
			if i > 0 {
				out.WriteByte(' ')
			}
			out.WriteString(p.spot.quote(value))
		}
	}
	return out.String()
}

// values is what a part stands for: one text, or for {} each of a row's cells.
func (p part) values(task queue.Task, it item) []string {
	switch p.kind {
	case taskNumber:
		return []string{strconv.Itoa(int(task))}
	case oneColumn:
		return []string{p.edit(it.cells[p.column-1])}
	case wholeItem:
		values := make([]string, len(it.whole))
		for i, value := range it.whole {
			values[i] = p.edit(value)
		}
		return values
	default:
		return []string{p.text}
	}
}

// command returns a task's argument list, quoted for a shell.
func (it item) command(task queue.Task) string {
	if it.Shards > 0 { // {#} is a shard's own number, whichever task it is in a folder that was used before
		task = queue.Task(it.part())
	}
	var words []string
	for _, w := range it.words {
		if len(w) == 1 && w[0].kind == wholeItem {
			words = append(words, w[0].values(task, it)...)
		} else {
			words = append(words, w.fill(task, it))
		}
	}
	return text.QuoteAll(words)
}

// optionsOf leaves out an option whose cell is empty, which then has its default.
func (it item) optionsOf(task queue.Task) (options []conf.Value) {
	for _, option := range it.perItem {
		if !slices.ContainsFunc(option.value, func(p part) bool { return p.kind == oneColumn && it.cells[p.column-1] == "" }) {
			options = append(options, conf.Value{Name: option.name, Text: option.value.fill(task, it)})
		}
	}
	return options
}

// MayHavePlaceholder reports whether an option's value has braces, other than a shell's ${name}.
func MayHavePlaceholder(value string) bool {
	return regexp.MustCompile(`(^|[^$])\{[^{}]*\}`).MatchString(value)
}
