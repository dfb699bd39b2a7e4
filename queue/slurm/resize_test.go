package slurm

import (
	"strings"
	"testing"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
)

// planUnder applies a site's rules to options such as "mem=1G gpu=1".
func planUnder(t *testing.T, lines, options string) Plan {
	t.Helper()
	rules, err := conf.ParseRules("slurm.conf", "command sbatch\n"+lines)
	if err != nil {
		t.Fatal(err)
	}
	var flags Flags
	for option := range strings.FieldsSeq(options) {
		choice, err := rules.Choose(option[:strings.IndexByte(option, '=')], option[strings.IndexByte(option, '=')+1:])
		if err != nil {
			t.Fatal(err)
		}
		more, _ := FlagsOf(choice)
		flags = append(flags, more...)
	}
	plan, err := NewPlan(nil, flags, rules.Effective(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestMoreIsAskedForInTheSitesOwnTerms(t *testing.T) {
	for _, c := range []struct {
		rules, options string
		more           queue.Resources
		want           string
	}{
		{"", "mem=1G", queue.Resources{Memory: 2 * queue.GiB}, "--mem-per-cpu=2G"},
		{"option mem=* --mem $0 -C big", "mem=1G", queue.Resources{Memory: 2 * queue.GiB}, "--mem 2G -C big"},
		{"option mem=*", "mem=1G", queue.Resources{Memory: 2 * queue.GiB}, ""},
		{"option mem=* --mem=$(($0 * 1024))", "mem=3", queue.Resources{Memory: 6 * queue.GiB}, "--mem=6144"},
		{"option time=*", "", queue.Resources{Time: time.Hour}, ""},
		{"option time=* -t $(($0 * 60))", "time=1", queue.Resources{Time: 90 * time.Minute}, "-t 120"},
		{"option num_threads=* -c $((2 * $0))", "num-threads=1", queue.Resources{Threads: 8}, "-c 8"},
		{"option num_threads=* -c $0\noption num_threads=1 -c 1 -p serial", "num-threads=1", queue.Resources{Threads: 4}, "-c 4"},
		{"option gpu=* -p gpu --gres=gpu:$0 --time 4:0:0", "gpu=1", queue.Resources{GPUs: 2}, "-p gpu --gres=gpu:2 --time 4:0:0"},
		{"option gpu=* -p gpu --gres=gpu:$0 --time 4:0:0", "gpu=1", queue.Resources{Time: 8 * time.Hour}, "-p gpu --gres=gpu:1 --time=08:00:00"},
		{"option big=* --gres=gpu:a100:$0", "big=1", queue.Resources{GPUs: 2}, "--gres=gpu:a100:2"},
	} {
		flags, err := planUnder(t, c.rules, c.options).flagsFor(c.more)
		if got := strings.Join(flags.Words(), " "); got != c.want || err != nil {
			t.Errorf("%q with %s, for %+v: got %q, %v; want %q", c.rules, c.options, c.more, got, err, c.want)
		}
	}
}

func TestMemRule(t *testing.T) {
	for _, c := range []struct {
		rules, typed string
		want         queue.MemRule
	}{
		{"", "1G", queue.MemRule{}},
		{"", "", queue.MemRule{}},
		{"", "0", queue.MemRule{}},
		{"option mem=*", "1G", queue.MemRule{Ignored: true}},
		{"option mem=*", "", queue.MemRule{Ignored: true}},
		{"option mem=* --mem=$0G", "3", queue.MemRule{Typed: "3", Gives: 3 * queue.GiB}},
		{"option mem=* --mem=$0G", "", queue.MemRule{Typed: "1", Gives: queue.GiB}},
	} {
		options := ""
		if c.typed != "" {
			options = "mem=" + c.typed
		}
		if got := planUnder(t, c.rules, options).MemRule(c.typed); got != c.want {
			t.Errorf("%q with %q: got %+v, want %+v", c.rules, c.typed, got, c.want)
		}
	}
}
