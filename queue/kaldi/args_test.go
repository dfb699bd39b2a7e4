package kaldi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"kaldiq/queue"
)

// describe puts a call on one line, with only the options that it has.
func describe(a Args) string {
	line := fmt.Sprintf("%s=%s %s: %s", a.Var, a.Tasks, a.Log, a.Command)
	if a.Values != nil {
		line += fmt.Sprint(" ", a.Values)
	}
	if a.Short != nil {
		line += fmt.Sprint(" short", a.Short)
	}
	if a.Resources != nil {
		line += fmt.Sprint(" resources", a.Resources)
	}
	return line
}

var goodCalls = []struct{ words, want string }{
	{"x.log echo a", "=1 x.log: echo a"},
	{"JOB=1:4 x.JOB.log echo JOB", "JOB=1-4 x.JOB.log: echo JOB"},
	{"LMWT=7:17 LMWT/x.log a", "LMWT=7-17 LMWT/x.log: a"},
	{"JOB=3 x.log a", "JOB=3 x.log: a"},
	{"JOB=08:010 JOB a", "JOB=8-10 JOB: a"},
	{"JOB=1:1000000 JOB a", "JOB=1-1000000 JOB: a"},
	{"JOB=2147483647 x a", "JOB=2147483647 x: a"},
	{"JOB=1:4 N=2:3 N.log a", "N=2-3 N.log: a"},
	{"JOB=1:4 /dev/null a", "JOB=1-4 /dev/null: a"},

	{"--mem 1G JOB=1:2 --num_threads 4 --mem 2G JOB a", "JOB=1-2 JOB: a [{mem 1G} {num-threads 4} {mem 2G}]"},
	{"--sbatch=--qos=low --name= x a", "=1 x: a [{sbatch --qos=low} {name }]"},
	{"--name JOB=1:2 --sbatch -H x a", "=1 x: a [{name JOB=1:2} {sbatch -H}]"},
	{"-V -sync y -pe smp 5 -tc 3 x a", "=1 x: a [{num-threads 5} {max-jobs-run 3}]"},
	{"-l gpu=1 -q all.q -l arch=*64 -p short x a", "=1 x: a short[-q all.q -p short] resources[gpu=1 arch=*64]"},
	{"-pshort -c4 -lgpu=1 JOB=1:2 JOB a", "JOB=1-2 JOB: a short[-p short -c 4] resources[gpu=1]"},
	{"-mem 4G -partition short -hold_jid 7 -wd . x a", "=1 x: a short[-mem 4G -partition short -hold_jid 7 -wd .]"},

	// After the log, everything is the command's.
	{"x a --mem 4G JOB=1:2", "=1 x: a --mem 4G JOB=1:2"},
	{"x A=1 a", "=1 x: A=1 a"},
	// Logs that only look like ranges.
	{"lr=0.1/x.log a", "=1 lr=0.1/x.log: a"},
	{"lr=0.1,0.2 a", "=1 lr=0.1,0.2: a"},
	{"at=12:30.log a", "=1 at=12:30.log: a"},
	{"exp/n=1:2 a", "=1 exp/n=1:2: a"},
}

func TestParse(t *testing.T) {
	for _, c := range goodCalls {
		if args, err := Parse(strings.Fields(c.words)); err != nil || describe(args) != c.want {
			t.Errorf("%s:\n got %s, %v\nwant %s", c.words, describe(args), err, c.want)
		}
	}
}

var badCalls = []struct{ words, want string }{
	{"", "the log file and the command are missing"},
	{"--mem 4G JOB=1:4", "the log file and the command are missing"},
	{"JOB=1:4 x.JOB.log", `the command is missing after the log file "x.JOB.log"`},
	{"--mem", "--mem needs a value"},
	{"-pe smp", "-pe needs a value"},
	{"-- x a", `"--" is not an option`},
	{"JOB=4:1 JOB a", "ends before it starts"},
	{"JOB=0:4 JOB a", "numbered from 1"},
	{"JOB=1: JOB a", "$nj unset"},
	{"JOB= JOB a", "$nj unset"},
	{"JOB=1:$nj JOB a", "bad range"},
	{"JOB=2,5 JOB a", "kaldiq rerun"},
	{"JOB=1:3,7 JOB a", "one run of numbers"},
	{"JOB=1..4 JOB a", "write it like JOB=1:40"},
	{"JOB=1-4 JOB a", "bad range"},
	{"JOB=-1:4 JOB a", "bad range"},
	{"JOB=1:8:2 JOB a", "bad range"},
	{"JOB=1:1000001 JOB a", "more than 1,000,000 tasks"},
	{"JOB=1:99999999999999999999 JOB a", "more than 1,000,000 tasks"},
	{"JOB=2147483648 JOB a", "go up to 2147483647"},
	{"JOB=1:2 x.log a", "2 tasks would write to just one log file"},
	{"JOB=1:2 JOB/../x.log a", "just one log file"},
	{"JOB=1:2 /dev/shm/x.log a", "just one log file"},
}

func TestParseRefuses(t *testing.T) {
	for _, c := range badCalls {
		if _, err := Parse(strings.Fields(c.words)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.words, err, c.want)
		}
	}
}

func TestCommandSize(t *testing.T) {
	for size, fits := range map[int]bool{MaxCommand: true, MaxCommand + 1: false} {
		if _, err := Parse([]string{"x", strings.Repeat("a", size)}); (err == nil) != fits {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

// The exit status of a bad call depends on its --exit-status.
func TestOptionsSurviveAnError(t *testing.T) {
	args, err := Parse(strings.Fields("--exit-status task --exit_status kaldi JOB=4:1 x a"))
	if style, _ := args.Last("exit-status"); err == nil || style != "kaldi" {
		t.Errorf("got %q, %v", style, err)
	}
}

func TestTakeAll(t *testing.T) {
	var o Options
	if err := o.TakeAll([]string{"-p", "short", "4G"}); err == nil || !slices.Equal(o.Short, []string{"-p", "short"}) {
		t.Errorf("got %v, %v", o, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range slices.Concat(goodCalls, badCalls) {
		f.Add(strings.ReplaceAll(c.words, " ", "\x00"))
	}
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(line, "\x00")
		args, err := Parse(words)
		if err != nil {
			return
		}
		span := args.Tasks[0]
		if span.First < 1 || span.Len() < 1 || span.Len() > queue.MaxTasks || args.Log == "" || args.Command == "" {
			t.Fatalf("accepted %s", describe(args))
		}
		job := queue.Job{Var: args.Var, Log: args.Log}
		if span.Len() > 1 && !job.LogIsDevice() && job.LogOf(span.First) == job.LogOf(span.Last) {
			t.Fatalf("two tasks share a log: %s", describe(args))
		}
	})
}
