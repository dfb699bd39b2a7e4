package conf

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// inFolder starts a test in a new folder with these files. The user's own config folder is home/kaldiq.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(dir, "home"))
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "KALDIQ_") {
			t.Setenv(name, "")
		}
	}
	for path, content := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func wantError(t *testing.T, input any, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%q: got error %v, want one with %q", input, err, part)
		}
	}
}

func TestWhereRulesComeFrom(t *testing.T) {
	const rules = "command sbatch"
	all := map[string]string{"my.conf": rules, "conf/slurm.conf": rules, "home/kaldiq/slurm.conf": rules}
	for _, c := range []struct {
		files       map[string]string
		named, want string
	}{
		{all, "my.conf", "my.conf"},
		{all, "", "conf/slurm.conf"},
		{map[string]string{"home/kaldiq/slurm.conf": rules}, "", "home/kaldiq/slurm.conf"},
		{map[string]string{"conf": "a file, not a folder"}, "", builtinPath},
		{nil, "", builtinPath},
	} {
		inFolder(t, c.files)
		if got, err := LoadRules(c.named); err != nil || !strings.HasSuffix(got.Path, c.want) {
			t.Errorf("got %v, %v; want %s", got, err, c.want)
		}
	}
}

func TestUnreadableRules(t *testing.T) {
	full := "command sbatch\n#" + strings.Repeat("x", MaxFileSize-16)
	inFolder(t, map[string]string{"conf/slurm.conf": full, "big.conf": full + "x"})
	if _, err := LoadRules(""); err != nil {
		t.Errorf("exactly 1 MB: %v", err)
	}
	for named, want := range map[string]string{"big.conf": "over 1 MB", "/dev/zero": "over 1 MB", "missing": "no such file", "conf": "is a directory"} {
		_, err := LoadRules(named)
		wantError(t, named, err, named, want)
	}
}

func TestRulesAsEditorsSaveThem(t *testing.T) {
	const plain = "command sbatch\n# a comment\noption mem=* --mem $0\ndefault mem=2G\n"
	for name, content := range map[string]string{
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"tabs":            strings.ReplaceAll(plain, " ", "\t"),
		"no-break spaces": strings.ReplaceAll(plain, " ", "\u00a0"),
		"indented":        strings.ReplaceAll(plain, "\n", " \n\n  "),
		"no last newline": strings.TrimSpace(plain),
		"BOM":             "\ufeff" + plain,
		"UTF-16LE":        "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"UTF-16BE":        "\xfe\xff\x00" + strings.Join(strings.Split(plain, ""), "\x00"),
		"Latin-1":         "# r\xe8gles\n" + plain,
	} {
		inFolder(t, map[string]string{"conf/slurm.conf": content})
		rules, err := LoadRules("")
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got, err := flagsFor(rules); got != "--mem 2G" || rules.Command.Body != "sbatch" {
			t.Errorf("%s: got %q, %q, %v", name, rules.Command.Body, got, err)
		}
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"optoin mem=* --mem $0":   "did you mean option?",
		"Default gpu=0":           "did you mean default?",
		"--partition=a":           "a line starts with command, option or default",
		"option mem --mem $0":     "option NAME=VALUE FLAGS",
		"option mem = * --mem $0": "no spaces around any =",
		"option =1":               "option NAME=VALUE FLAGS",
		"default gpu":             "default NAME=VALUE",
		"default gpu=":            "default NAME=VALUE",
	} {
		_, err := ParseRules("x.conf", "command sbatch\n\n"+line+" # why\n")
		wantError(t, line, err, "x.conf:3", line, want)
	}
	_, err := ParseRules("x.conf", "option gpu=0\n")
	wantError(t, "no command", err, "x.conf has no command line")
}

func TestBuiltinRules(t *testing.T) {
	rules, err := ParseRules(builtinPath, builtinText)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"gpu", "mem", "name", "num-nodes", "num-threads", "time"}; !slices.Equal(rules.Names(), want) {
		t.Errorf("they cover %v, want %v", rules.Names(), want)
	}
	for _, rule := range append(rules.Options, rules.Command) {
		if regexp.MustCompile(`--partition|-p |--export(=PATH| )`).MatchString(rule.Body) {
			t.Errorf("%s would not suit every cluster", rule)
		}
	}
}

func TestEffectiveRules(t *testing.T) {
	rules := mustParse(t, "option mem=* --mem 1\noption mem=* --mem $0\noption max_jobs_run=* -tc $0\noption gpu=1 -p gpu")
	var got []string
	for _, rule := range rules.Effective() {
		got = append(got, rule.Body)
	}
	want := []string{"--mem $0", "-p gpu", "--cpus-per-task=$0", "--time=$0", "--job-name=$0", "--nodes=$0"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if rules.MemoryPerCPU() || !mustParse(t, "").MemoryPerCPU() {
		t.Error("--mem is per CPU by the built-in rule, and not by this file's")
	}
}

// slurm.pl's grammar. Perl's \s has the vertical tab, and Go's does not.
var (
	perlComment = regexp.MustCompile(`[\s\v]*#.*`)
	perlLine    = regexp.MustCompile(`^(?:$|command .|option [^=]+=[^\s\v]|default [^\s\v]+=[^\s\v])`)
)

func slurmPlAccepts(line string) bool {
	return perlLine.MatchString(perlComment.ReplaceAllString(line, ""))
}

var oddLines = rapid.Custom(func(t *rapid.T) string {
	piece := rapid.SampledFrom([]string{"a", "mem", "=", "=", "*", " ", "\t", "\r", "\v", "\u00a0", "#", "$0", `"`, "(", "-", "\xff"})
	pieces := func(label string) string { return strings.Join(rapid.SliceOfN(piece, 0, 3).Draw(t, label), "") }
	return rapid.SampledFrom([]string{"command ", "option ", "default ", ""}).Draw(t, "keyword") +
		pieces("name") + rapid.SampledFrom([]string{"=", ""}).Draw(t, "sign") + pieces("rest")
})

func TestEveryLineThatSlurmPlAcceptsLoads(t *testing.T) {
	for seed := range 5000 {
		line := oddLines.Example(seed)
		if _, err := ParseRules("x.conf", line+"\ncommand sbatch\n"); err != nil && slurmPlAccepts(line) {
			t.Fatalf("%q: %v", line, err)
		}
	}
}

// The test above is only as good as slurmPlAccepts.
func TestGrammarIsSlurmPls(t *testing.T) {
	root := os.Getenv("KALDI_ROOT")
	if root == "" {
		t.Skip("set KALDI_ROOT to compare with Kaldi's slurm.pl")
	}
	script, err := os.ReadFile(filepath.Join(root, "egs/wsj/s5/utils/parallel/slurm.pl"))
	if err != nil {
		t.Fatal(err)
	}
	// Only its loop over the config is run, made to print 0 for a line that it refuses and 1 for any other.
	loop := regexp.MustCompile(`(?s)while\(<CONFIG>\) \{(.*?)\n\}`).FindSubmatch(script)
	if loop == nil {
		t.Fatal("slurm.pl has no loop over CONFIG")
	}
	cmd := exec.Command("perl", "-e", "while (<STDIN>) { $ok = 1;"+strings.ReplaceAll(string(loop[1]), "exit(1)", "$ok = 0")+"} continue { print $ok }")
	lines := make([]string, 5000)
	for seed := range lines {
		lines[seed] = oddLines.Example(seed)
	}
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	verdicts, err := cmd.Output()
	if err != nil || len(verdicts) != len(lines) {
		t.Fatalf("%d verdicts, %v", len(verdicts), err)
	}
	for i, line := range lines {
		if accepted := verdicts[i] == '1'; accepted != slurmPlAccepts(line) {
			t.Fatalf("%q: slurm.pl says %v", line, accepted)
		}
	}
}

// FuzzParseRules stops short of Words and Submitter, which would give its input to a shell.
func FuzzParseRules(f *testing.F) {
	f.Add(builtinText)
	f.Add(siteRules)
	f.Add("default a==\r\noption  =1\ncommand \t\noption m=* $((2*$0)) `a $0` ${x:-$0}")
	f.Fuzz(func(t *testing.T, content string) {
		content = "command sbatch\n" + content
		rules, err := ParseRules("x.conf", content)
		if err != nil {
			if !slices.ContainsFunc(strings.Split(content, "\n"), func(line string) bool { return !slurmPlAccepts(line) }) {
				t.Fatalf("slurm.pl accepts it: %v", err)
			}
			return
		}
		for _, rule := range rules.Effective() {
			usesOfValue(rule.Body)
		}
		choices, _ := rules.Resolve([]Value{{"mem", "1G"}}, &Settings{})
		for _, choice := range choices {
			if rule := choice.Rule; rule.Name != choice.Name || rule.Value != choice.Text && rule.Value != "*" {
				t.Fatalf("%v went to %s", choice.Value, rule)
			}
		}
	})
}
