package mapping

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Each script prints the item between < and >.
var printingScripts = []string{
	`printf '<%s>' {}`,
	`printf %s "<{}>"`,
	`printf %s '<{}>' # {}`,
	`x={}; printf '<%s>' "$x"`,
	`e=; printf '<%s>' $e{}`,
	`e=; printf %s "<$e{}>"`,
	`printf '<%s>' {}>&1`,
	`printf %s "$(printf '<%s>' {})"`,
	`printf %s "$(printf %s "<{}>")"`,
	`printf '<%s>' ${unset_name:-{}}`,
	"cat <<END; true\n<{}>\nEND",
	"cat <<'END'\n<{}>\nEND",
	"printf %s \"`printf '<%s>' {}`\"",
	`printf %s "${unset_name:-<{}>}"`,
}

func TestAValueInAScriptStaysText(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		pieces := []string{"a", "2", " ", "\n", "'", `"`, `\`, "$", "`", "$(echo ran)", ";", "*", "~", "#", "}", "é", "END"}
		value := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5).Draw(t, "value"), "")
		which := rapid.IntRange(0, len(printingScripts)-1).Draw(t, "script")
		shell := rapid.SampledFrom([]string{"sh", "bash"}).Draw(t, "shell")
		items, err := itemsOf(&Options{Format: Format{Nul: true}, Command: []string{shell, "-c", printingScripts[which]}}, value)
		if mayRefuse := which >= len(printingScripts)-4; mayRefuse && err != nil && strings.Contains(err.Error(), "cannot be quoted") {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command("sh", "-c", items[0].command(1))
		cmd.Dir = dir
		if got, err := cmd.CombinedOutput(); err != nil || strings.TrimSuffix(string(got), "\n") != "<"+value+">" {
			t.Fatalf("%s printed %q, %v", items[0].command(1), got, err)
		}
	})
}

func TestScripts(t *testing.T) {
	for _, c := range []struct{ before, script, want string }{
		{"sh -c", "cp {} {.}.jpg", "cp 'a b.png' 'a b'.jpg"},
		{"env A=1 /bin/bash --norc -euo pipefail -c", "cat {}", "cat 'a b.png'"},
		{"bash -lc --", `cat $'{}\t'`, `cat $'a b.png\t'`},
		{"bash -c", " {} ", " a b.png "},
		{"bash -c", "echo ${1} ${#} {1}", "echo ${1} ${#} 'a b.png'"},
		{"bash -c", "x=`basename {}`", "x=`basename 'a b.png'`"},
		{"bash -c", "cat <<E\n{}\nE\ncat {}", "cat <<E\na b.png\nE\ncat 'a b.png'"},
		{"bash -c", "cat <<E | tee {}\nx\nE", "cat <<E | tee 'a b.png'\nx\nE"},
		{"bash -c", "echo $(( {} ))", "refused"},
		{"bash -c", `echo \{}`, "refused"},
		{"bash -c", `echo "{}`, "refused"},
		{"bash run.sh -c", "cat {}", "cat a b.png"},
		{"python -c", "print('{}')", "print('a b.png')"},
	} {
		items, err := itemsOf(&Options{Format: Format{Separator: ","}, Command: append(strings.Fields(c.before), c.script)}, "a b.png")
		got := "refused"
		if err == nil {
			got = items[0].words[len(items[0].words)-1].fill(1, items[0])
		}
		if got != c.want {
			t.Errorf("%s %s: got %s, %v; want %s", c.before, c.script, got, err, c.want)
		}
	}
}

func FuzzScript(f *testing.F) {
	for _, script := range printingScripts {
		f.Add(script, "a b")
	}
	f.Fuzz(func(t *testing.T, script, input string) {
		items, _ := itemsOf(&Options{Command: []string{"sh", "-c", script}}, input)
		checkRestores(t, items)
	})
}
