package mapping

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"kaldiq/conf"
)

func TestCommands(t *testing.T) {
	const table = "wav,n 1\nd/a b.wav,{wav}\n"
	for _, c := range []struct {
		options              Options
		input, command, want string
	}{
		{Options{}, "a b", "echo", "echo 'a b'"},
		{Options{}, "{#}", "echo {#}:{} {{}} ${}", "echo '7:{#}' '{{#}}' '${#}'"},
		{Options{}, "a", "grep x{2} {name} {a,b}", "grep 'x{2}' '{name}' '{a,b}' a"},
		{Options{Placeholder: "%"}, "a", "find % -exec x{}%% {#}", "find a -exec 'x{}aa' '{#}'"},
		{Options{Placeholder: "%"}, "a", "awk {}", "awk '{}' a"},
		{Options{Format: Format{Separator: ","}}, "a.b,c/d", "echo {2/} {1.} {} {name}", "echo d a a.b,c/d '{name}'"},
		{Options{Format: bareCSV}, "a b,c", "echo", "echo 'a b' c"},
		{Options{Format: bareCSV}, "a.x,b.y", "echo {.} [{}]", "echo a b '[a.x b.y]'"},
		{Options{Format: namedCSV}, table, "echo {wav/.} {wav//} {2}", "echo 'a b' d '{wav}'"},
		{Options{Format: namedCSV}, table, "echo ${wav}${HOME}{#} x{2,3}", "echo '${wav}${HOME}7' 'x{2,3}'"},
		{Options{Format: namedCSV}, "Name,lr,LR\na,1,2\n", "echo {name} {LR} ${a.b} {a..c}", "echo a 2 '${a.b}' '{a..c}'"},
		{Options{Format: namedCSV, Placeholder: "@"}, table, "awk {print} @", "awk '{print}' 'd/a b.wav' '{wav}'"},
	} {
		c.options.Command = strings.Fields(c.command)
		if items, err := itemsOf(&c.options, c.input); err != nil {
			t.Errorf("%s: %v", c.command, err)
		} else if got := items[0].command(7); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.command, got, c.want)
		}
	}
}

func TestOptionsFromColumns(t *testing.T) {
	o := &Options{Format: namedCSV, Command: []string{"echo"}, FromColumns: []conf.Value{{Name: "mem", Text: "{gb}G"}, {Name: "name", Text: "run{#}"}}}
	items, err := itemsOf(o, "x,gb\na,4\nb,\n")
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(items[0].optionsOf(1), items[1].optionsOf(2)); got != "[{mem 4G} {name run1}] [{name run2}]" {
		t.Errorf("got %s", got)
	}
}

// pathCases has what {.} {/} {//} {/.} make of each path.
var pathCases = map[string]string{
	"a/b.c/d.tar.gz": "a/b.c/d.tar d.tar.gz a/b.c d.tar",
	"a.b/c":          "a.b/c c a.b c",
	"a.wav":          "a a.wav . a",
	"./a/../b.":      "./a/../b b. ./a/.. b",
	"/a":             "/a a / a",
	"a//b/":          "a//b/  a ",
	"/":              "/  / ",
	"a/.rc":          "a/ .rc a ",
}

func TestPathEdits(t *testing.T) {
	for path, want := range pathCases {
		items, err := itemsOf(&Options{Command: []string{"{.} {/} {//} {/.}"}}, path)
		if err != nil || items[0].command(1) != "'"+want+"'" {
			t.Errorf("%s: got %s, %v; want %s", path, items[0].command(1), err, want)
		}
	}
}

func TestPathEditsInGNUParallel(t *testing.T) {
	if version, _ := exec.Command("parallel", "--version").Output(); !strings.HasPrefix(string(version), "GNU parallel") {
		t.Skip("GNU parallel is not installed")
	}
	cmd, want := exec.Command("parallel", "--plain", "-k", "-q", "echo", "{.} {/} {//} {/.}", ":::"), ""
	cmd.Env = append(cmd.Environ(), "HOME="+t.TempDir())
	for path, edited := range pathCases {
		if !strings.HasSuffix(path, ".") { // which its releases differ on
			cmd.Args, want = append(cmd.Args, path), want+edited+"\n"
		}
	}
	if got, err := cmd.Output(); err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
