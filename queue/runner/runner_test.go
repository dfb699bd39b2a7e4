package runner

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"kaldiq/queue"
)

func TestBashReadsBackWhatQuoteWrites(t *testing.T) {
	awkward := rapid.SampledFrom([]string{"'", `\`, "\n", "\r\n", "\n#PBS -q x", "$(id)", "é", "\xff", "\x01", "\x7f", "a", "1", " "})
	words := rapid.SliceOfN(rapid.Map(rapid.SliceOf(awkward), func(parts []string) string { return strings.Join(parts, "") }), 300, 300).Example(1)
	line := `printf '%s\0'`
	for _, word := range words {
		line += " " + Quote(word) //nolint:modernize // a few hundred words
	}
	if strings.ContainsAny(line, "\r\n") {
		t.Error("a quoted word spans lines")
	}
	got, err := exec.Command(Bash, "-c", line).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
}

// runStep runs tasks as a step would, after edit has changed the script.
func runStep(t *testing.T, job *queue.Job, edit *strings.Replacer, tasks ...queue.Task) *Work {
	t.Helper()
	work := &Work{Dir: job.Dir + "/work", Job: job}
	writeFile(t, work.Command()[1], edit.Replace(Spec{Job: job, Work: work.Dir, Mode: Step}.Text()))
	_ = exec.Command(Bash, append(work.Command()[1:], StepArguments(1, "", tasks...)...)...).Run() // the results say how it went
	return work
}

// The kernel's counter is played by a file, since the test cluster has no cgroups.
func TestAPackKnowsWhichTaskTheKernelKilledIn(t *testing.T) {
	for name, cgroup := range map[string]struct{ line, counter string }{
		"version 1": {"4:cpu,memory:/slurm/job_1/step_batch", "memory/slurm/job_1/step_batch/memory.oom_control"},
		"version 2": {"0::/job_1/step_batch/task_0", "job_1/step_batch/task_0/memory.events"},
	} {
		dir := t.TempDir()
		writeFile(t, dir+"/own", cgroup.line+"\n")
		writeFile(t, dir+"/"+cgroup.counter, "oom_kill 0\n")
		job := &queue.Job{Dir: dir, Var: "JOB", Log: "JOB.log", Command: "[ JOB != 2 ] || echo oom_kill 1 >" + cgroup.counter}
		work := runStep(t, job, strings.NewReplacer("/proc/self/cgroup", dir+"/own", "/sys/fs/cgroup", dir), 1, 2, 3)
		for task := range queue.Range(1, 3).All() {
			if result := work.Read(queue.RunID{Task: task, Launch: 1}); !result.Ended || result.OutOfMemory != (task == 2) {
				t.Errorf("%s: task %d: %+v", name, task, result)
			}
		}
	}
}

func TestATaskOutsideItsFolderDoesNotRun(t *testing.T) {
	dir := t.TempDir()
	job := &queue.Job{Dir: dir, Log: dir + "/x.log", Command: "touch " + dir + "/ran"}
	result := runStep(t, job, strings.NewReplacer("kq_dir='"+dir, "kq_dir='/nowhere"), 1).Read(queue.RunID{Task: 1, Launch: 1})
	if _, err := os.Stat(dir + "/ran"); err == nil || result.Clean() || !strings.Contains(result.Fault, "cannot enter the folder /nowhere") {
		t.Errorf("%+v; ran: %v", result, err == nil)
	}
}

func TestABarredRunDoesNothing(t *testing.T) {
	dir := t.TempDir()
	job := &queue.Job{Dir: dir, Var: "JOB", Log: "JOB.log", Command: "true"}
	work, first, second := runStep(t, job, strings.NewReplacer(), 1), queue.RunID{Task: 1, Launch: 1}, queue.RunID{Task: 2, Launch: 1}
	if work.Bar(first) || !work.Bar(second) {
		t.Fatal("only a run that has not begun can be barred")
	}
	runStep(t, job, strings.NewReplacer(), 2)
	if _, err := os.Stat(dir + "/2.log"); err == nil || work.Read(second).Began {
		t.Error("a barred run began")
	}
}

const (
	wholeStart = "node=n1\njob=7_1\npid=9\nstarted=100.5\n0m0.001s 0m0.002s\n0m0,000s 0m0,000s\npeak=2048\n0m0.001s 0m0.002s\n1m1,500s 0m0,500s\n"
	wholeEnd   = "code=0\nterminated=\noom=0\nfault=\nfinished=101\nend\n"
)

func TestOnlyAWholeResultCounts(t *testing.T) {
	result, whole := parseResult([]byte(wholeStart), []byte(wholeEnd))
	if !whole || !result.Clean() || result.CPU.Seconds() != 62 || result.Peak != 2*queue.MiB || result.Node != "n1" {
		t.Errorf("%+v", result)
	}
	for cut := range len(wholeEnd) {
		if result, _ := parseResult([]byte(wholeStart), []byte(wholeEnd[:cut])); result.Ended {
			t.Errorf("%q counts as ended", wholeEnd[:cut])
		}
	}
}

func FuzzParseResult(f *testing.F) {
	f.Add([]byte(wholeStart), []byte(wholeEnd))
	f.Fuzz(func(t *testing.T, start, end []byte) {
		if result, _ := parseResult(start, end); result.Ended && !strings.HasSuffix(string(end), "\nend\n") {
			t.Errorf("ended without its marker: %q", end)
		}
	})
}
