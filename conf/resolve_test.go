package conf

import (
	"slices"
	"strings"
	"testing"

	"kaldiq/queue/text"
)

// mustParse puts the command line last, so that line numbers are those of lines.
func mustParse(t *testing.T, lines string) *Rules {
	t.Helper()
	rules, err := ParseRules("x.conf", lines+"\ncommand sbatch\n")
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// values pairs names with their texts.
func values(pairs ...string) (typed []Value) {
	for pair := range slices.Chunk(pairs, 2) {
		typed = append(typed, Value{pair[0], pair[1]})
	}
	return typed
}

// flagsFor returns the flags that the rules give, quoted where they need it.
func flagsFor(rules *Rules, pairs ...string) (string, error) {
	choices, err := rules.Resolve(values(pairs...), &Settings{})
	var flags []string
	for _, choice := range choices {
		words, err := choice.Words()
		if err != nil {
			return "", err
		}
		flags = append(flags, words...)
	}
	return text.QuoteAll(flags), err
}

const siteRules = `option time=* --time $0
option mem=* --mem-per-cpu $0
option mem=0    # no flags
option num_threads=* -c $0
option gpu=0 -p shared
option gpu=* -p gpu --gres=gpu:$0 --time 4:0:0
option account=* -A $0
default gpu=0`

func TestResolve(t *testing.T) {
	for _, c := range []struct{ why, rules, typed, want string }{
		{"a default after its options", siteRules, "", "-p shared"},
		{"an exact value beats *, before or after it", siteRules, "mem 0 gpu 0", "-p shared"},
		{"the last value counts", siteRules, "mem 1G num_threads 2 mem 2G num-threads 3", "-p shared --mem-per-cpu 2G -c 3"},
		{"time goes last", siteRules, "time 48:00:00 gpu 1", "-p gpu --gres=gpu:1 --time 4:0:0 --time 48:00:00"},
		{"file order, not typed order", siteRules, "account a gpu 0", "-p shared -A a"},
		{"typed beats default", siteRules + "\ndefault time=9\ndefault account=a", "gpu 1", "-A a --time 9 -p gpu --gres=gpu:1 --time 4:0:0"},
		{"the first default wins", siteRules + "\ndefault gpu=1", "", "-p shared"},
		{"the last rule wins", "option a=* -x\noption a=* -y", "a 1", "-y"},
		{"- for _", "option num-threads=* -c $0\ndefault num_threads=2", "", "-c 2"},
		{"* with no body", "option mem=*", "mem 4G", ""},
		{"words after a default", "default mem=1G is plenty", "", "--mem-per-cpu=1G"},
		{"an odd rule that is not used", "option a=* \"$(( | `", "gpu 1", "--gres=gpu:1"},
		{"max_jobs_run is ours", "option max_jobs_run=* -tc $0", "max-jobs-run 2", ""},
		{"config is ours", "option config=* -x\ndefault config=y", "config x.conf", ""},
		{"a rule beats a setting", "option hold=true --hold", "hold true", "--hold"},
		{"built-in stand-ins", siteRules, "name x num_nodes 2", "-p shared --job-name=x --nodes=2"},
		{"built-in zeros", "", "mem 0 gpu 0", ""},
		{"a stand-in time goes last too", "option gpu=* --time=5", "time 9 gpu 1", "--time=5 --time=9"},
	} {
		if got, err := flagsFor(mustParse(t, c.rules), strings.Fields(c.typed)...); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.why, got, err, c.want)
		}
	}
}

func TestResolveRefuses(t *testing.T) {
	for _, c := range []struct{ rules, typed, want string }{
		{siteRules, "acount a", "unknown option --acount (did you mean --account?)"},
		{"", "retires 2", "did you mean --retries?"},
		{"", "qos low", `"option qos=* --qos $0" to x.conf`},
		{"", "retries two", `--retries: "two" is not a whole number`},
		// One rule for gpu is enough to keep the built-in ones out.
		{"option gpu=0\noption gpu=1 -p gpu", "gpu 2", `x.conf: no rule for --gpu "2"; there are rules for 0 (line 1), 1 (line 2)`},
		{"option gpu=0\ndefault gpu=1", "", `x.conf:2: no rule for --gpu "1"`},
		{"default men=1G", "", `x.conf:1: a default for "men", which has no option line (did you mean mem?)`},
		{"default retries=1", "", "x.conf:1: retries is a setting; move it to conf/kaldiq.toml"},
		{"default max_jobs_run=many", "", `x.conf:1: "many" is not a whole number`},
	} {
		_, err := flagsFor(mustParse(t, c.rules), strings.Fields(c.typed)...)
		wantError(t, c.typed, err, c.want)
	}
}

func TestMaxJobsRun(t *testing.T) {
	for _, c := range []struct {
		configured   int
		rules, typed string
		want         int
	}{
		{0, "", "max-jobs-run 5 max_jobs_run 2 max-jobs-run 9", 2},
		{3, "", "max-jobs-run 9", 9},
		{0, "default max_jobs_run=4", "", 4},
		{0, "default max_jobs_run=4", "max-jobs-run 9", 9},
		{0, "default max_jobs_run=0", "", 0},
	} {
		var s Settings
		s.MaxRunning = c.configured
		if _, err := mustParse(t, c.rules).Resolve(values(strings.Fields(c.typed)...), &s); err != nil || s.MaxRunning != c.want {
			t.Errorf("%+v: got %d, %v", c, s.MaxRunning, err)
		}
	}
}

func TestARuleThatMissesItsOptionDrawsAWarning(t *testing.T) {
	for _, c := range []struct{ rules, typed, want string }{
		{"option --mem=* --mem=$0", "mem 2G", `warning: x.conf:1 is no rule for --mem, so the built-in one is used; for that, start it "option mem="`},
		{"option Mem=* --mem=$0", "mem 2G", "no rule for --mem"},
		{"option memory=* --mem=$0", "mem 2G", "no rule for --mem"},
		{"\noption gpus=* -G $0", "gpu 1", "x.conf:2 is no rule for --gpu"},
		{"option num_thread=* -c $0", "num-threads 2", `"option num_threads="`},
		{"option memory=* --mem=$0", "memory 2G", ""},
		{"option memory=* --mem=$0\noption mem=* --mem=$0", "mem 2G", ""},
		{siteRules, "mem 2G name x num-nodes 2", ""},
	} {
		rules := mustParse(t, c.rules)
		choices, err := rules.Resolve(values(strings.Fields(c.typed)...), &Settings{})
		if got := strings.Join(rules.Misspelt(choices), "\n"); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%q with %s: got %q, %v; want %q", c.rules, c.typed, got, err, c.want)
		}
	}
}
