package kaldi

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kaldiq/queue"
)

func TestJoin(t *testing.T) {
	for word, want := range map[string]string{
		"a": "a", "|": "|", "$x": "$x", `a"b`: `a"b`, "é\u00a0": "é\u00a0", "a\n": "a\n",
		"": `""`, "a b": `"a b"`, "a\tb": "\"a\tb\"", "\n": "\"\n\"", "it's so": `"it's so"`,
		`say "a"`: `'say "a"'`,
	} {
		if got := Join([]string{"x", word}); got != "x "+want {
			t.Errorf("%q: got %s, want x %s", word, got, want)
		}
	}
}

// show prints each of its arguments in brackets.
func show(words ...string) []string { return append([]string{"printf", "[%s]"}, words...) }

// quoting has what commands print as task 3, with V set to "v w".
var quoting = []struct {
	words []string
	want  string
}{
	{show("a", "b c", "", "d"), "[a][b c][][d]"},
	{show("a\tb", "c\nd", " "), "[a\tb][c\nd][ ]"},
	{show("JOB", "JOBS", "a JOB", `"JOB" a`, "'JOB'"), `[3][3S][a 3]["3" a][3]`},
	{show("ark:gunzip -c a.JOB.gz|"), "[ark:gunzip -c a.3.gz|]"},
	{show("$V", "$V x", `"$V" x`, `"$V"`), `[v][w][v w x]["$V" x][v w]`},
	{show("$(echo a)", "$((JOB+1))", "`echo b` c"), "[a][4][b c]"},
	{show("it's so", `a\ b`, `a\|b`, `\$V x`), `[it's so][a\ b][a|b][$V x]`},
	{show("{a,b}", "{a,b} c", "* x"), "[a][b][{a,b} c][* x]"},
	{show("é", "é\u00a0à", "100%"), "[é][é\u00a0à][100%]"},
	// Quotes inside a single-quoted word end it; recipes' awk programs rely on that.
	{show(`a "b" '$JOB'c`), `[a "b" c]`},
	{[]string{"echo", "a", "b", "|", "awk", `{print $2 "-" $1}`}, "b-a\n"},
	{[]string{"echo", "a", ">", "f.JOB", "&&", "cat", "<", "f.3", ";", "echo", "b", "1>&2"}, "a\nb\n"},
	{[]string{"false", "||", "(", "echo", "a", ")"}, "a\n"},
	{[]string{"cat", "<(", "echo", "a", ")"}, "a\n"},
	{[]string{"W=1", "printenv", "W"}, "1\n"},
	{[]string{"echo", "a\n", "echo", "b"}, "a\nb\n"},
}

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "V=v w", "LC_ALL=C")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%q: %v: %s", argv, err, output)
	}
	return string(output)
}

func TestQuotingInBash(t *testing.T) {
	for _, c := range quoting {
		if got := run(t, t.TempDir(), "bash", "-c", queue.Fill(Join(c.words), "JOB", 3)); got != c.want {
			t.Errorf("%q: got %q, want %q", c.words, got, c.want)
		}
	}
}

func TestQuotingInRunPl(t *testing.T) {
	root := os.Getenv("KALDI_ROOT")
	if root == "" {
		t.Skip("set KALDI_ROOT to compare with Kaldi's run.pl")
	}
	for _, c := range quoting {
		dir := t.TempDir()
		run(t, dir, append([]string{"perl", filepath.Join(root, "egs/wsj/s5/utils/parallel/run.pl"), "JOB=3", "log"}, c.words...)...)
		log, err := os.ReadFile(filepath.Join(dir, "log"))
		header := "# " + queue.Fill(Join(c.words), "JOB", 3) + " \n# Started at "
		if err != nil || !strings.HasPrefix(string(log), header) || !strings.Contains(string(log), "\n#\n"+c.want+"# Accounting") {
			t.Errorf("%q: want %q; run.pl's log (%v):\n%s", c.words, c.want, err, log)
		}
	}
}
