package conf

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"kaldiq/queue/text"
)

func apply(body, value string) ([]string, error) {
	return Choice{Value: Value{"a", value}, Rule: Rule{Path: "x.conf", Line: 7, Body: body}}.Words()
}

func wantNothingRun(t *testing.T) {
	t.Helper()
	if _, err := os.Stat("y"); err == nil {
		t.Error("touch y was run")
	}
}

func TestRuleWords(t *testing.T) {
	inFolder(t, map[string]string{"--exclude=n0": "a file that the brackets match"})
	t.Setenv("USER", "ann")
	for _, c := range []struct{ body, value, want string }{
		{"--mem=$((70 * $0))G", "2", "--mem=140G"},
		{"--mem=${0}G", "2", "--mem=2G"},
		{`--constraint="a|b" -x '$0'`, "n1", "'--constraint=a|b' -x n1"},
		{"--exclude=n[01-04]", "1", "'--exclude=n[01-04]'"},
		{"--mail-user=$USER@x $UNSET", "1", "--mail-user=ann@x"},
		{"-p $(echo $0 | tr a-z A-Z)", "big", "-p BIG"},
		{"-J $USER$0", "[x]", "-J 'ann[x]'"},
		{"-J $0 --mem=$((2 * 4))G", "train", "-J train --mem=8G"},
		{"-J $0 -A $(echo a)", "x y", "-J 'x y' -A a"},
	} {
		if got, err := apply(c.body, c.value); err != nil || text.QuoteAll(got) != c.want {
			t.Errorf("%s with %q: got %q, %v; want %s", c.body, c.value, got, err, c.want)
		}
	}
}

func TestTypedValuesStayText(t *testing.T) {
	inFolder(t, nil)
	for _, value := range []string{"x; touch y", "$(touch y)", "`touch y`", "'; touch y; '", `"; touch y; "`, "x\ntouch y", "$HOME", "$0", "*", `\`, "é", ""} {
		for _, body := range []string{"-J $0", `-J "$0"`, "-J '$0'"} {
			if got, err := apply(body, value); err != nil || !slices.Equal(got, []string{"-J", value}) {
				t.Errorf("%s with %q: got %q, %v", body, value, got, err)
			}
		}
	}
	wantNothingRun(t)
}

func TestRuleWordsRefuse(t *testing.T) {
	inFolder(t, nil)
	for _, c := range []struct{ body, value, want string }{
		{"--mem=$((70 * $0))G", "two", "plain number"},
		{"--mem=$((70 * $0))G", "", "plain number"},
		{"-c $0 --mem=$((70 * $0))G", "1$(touch y)", "plain number"},
		{"--mem=$((70 * $0))G", "4G", `--a "4G"`},
		{"-p $(echo $0 | cut -c1-30)", "x; touch y", "only letters"},
		{"-J $0 -p `echo $0 | wc -c`", "a b", "only letters"},
		{"--constraint=a|b", "1", "put the word in quotes"},
		{"-x a; touch y", "1", "put the word in quotes"},
		{"-x a >y", "1", "put the word in quotes"},
		{`-J "$0`, "1", "quote"},
	} {
		_, err := apply(c.body, c.value)
		wantError(t, c.body, err, "x.conf:7", c.want)
	}
	wantNothingRun(t)
}

func TestSplit(t *testing.T) {
	inFolder(t, map[string]string{"n0": ""})
	t.Setenv("USER", "ann")
	for line, want := range map[string]string{
		"":                            "",
		" -p  short\t--qos=low":       "-p short --qos=low",
		`-C 'a|b' --comment="a b" ''`: "-C 'a|b' '--comment=a b' ''",
		"-x n[01-04] * a\\ b":         "-x 'n[01-04]' '*' 'a b'",
		"-A $USER '$(touch y)'":       "-A ann '$(touch y)'",
		"-p a\n-q b":                  "-p a -q b",
	} {
		if got, err := Split(line); err != nil || text.QuoteAll(got) != want {
			t.Errorf("%q: got %q, %v; want %s", line, got, err, want)
		}
	}
	for _, line := range []string{"$(touch y)", "`touch y`", `"${A:-$(touch y)}"`, "<(touch y)", "a; touch y", "a|b", "a >y", `"a`, "${NOT_SET:=1}"} {
		_, err := Split(line)
		wantError(t, line, err, "quotes")
	}
	wantNothingRun(t)
}

// With echo for sbatch, each command line must print what it would under slurm.pl's shell.
func TestSubmitter(t *testing.T) {
	inFolder(t, map[string]string{"site.sh": "ACCOUNT=speech"})
	t.Setenv("USER", "ann")
	for _, c := range []struct {
		line, want string
		// visible is how many words we can see, and so check for conflicts.
		visible int
	}{
		{"echo -p a", "-p a", 3},
		{`echo -A $USER -C "a|b"`, "-A ann -C a|b", 5},
		{"A=1 echo -p a", "-p a", 3},
		{"true && echo -p a", "-p a", 3},
		{". ./site.sh; echo -A $ACCOUNT", "-A speech", 0},
		{"echo -p a 2>/dev/null", "-p a", 0},
	} {
		s, err := (&Rules{Command: Rule{Body: c.line}}).Submitter()
		if err != nil {
			t.Fatalf("%s: %v", c.line, err)
		}
		argv := slices.Concat(s.Shell, s.Words, []string{"$more"})
		got, err := exec.Command(argv[0], argv[1:]...).Output()
		if err != nil || strings.TrimSpace(string(got)) != c.want+" $more" || len(s.Words) != c.visible {
			t.Errorf("%s: %q printed %q, %v", c.line, s, got, err)
		}
	}
	for line, want := range map[string]string{"": "names no program", "$UNSET": "names no program", `sbatch "a`: "quote"} {
		_, err := (&Rules{Command: Rule{Path: "x.conf", Line: 2, Body: line}}).Submitter()
		wantError(t, line, err, "x.conf:2", want)
	}
}

func TestValueThatIsTheWholeRuleIsSplit(t *testing.T) {
	inFolder(t, nil)
	for _, c := range []struct{ body, value, want string }{
		{"$0", "'--partition=gpu'", "--partition=gpu"},
		{"${0}", `-p gpu --comment="a b" -x n[1-2]`, "-p gpu '--comment=a b' -x 'n[1-2]'"},
		{"$0", "", ""},
		{`"$0"`, "--comment=a b", "'--comment=a b'"},
	} {
		if got, err := apply(c.body, c.value); err != nil || text.QuoteAll(got) != c.want {
			t.Errorf("%s with %q: got %q, %v; want %s", c.body, c.value, got, err, c.want)
		}
	}
	for _, value := range []string{"-p $(touch y)", "-p a; touch y"} {
		_, err := apply("$0", value)
		wantError(t, value, err, "x.conf:7", "quotes")
	}
	wantNothingRun(t)
}
