package main

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"kaldiq/queue/slurm/slurmtest"
)

func upTo(last int) string {
	var all []string
	for n := 1; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return strings.Join(all, " ")
}

func TestPastTheArrayLimit(t *testing.T) {
	t.Parallel()
	cluster := slurmtest.Start(t, "MaxArraySize=11", "SchedulerParameters=max_array_tasks=6")
	for name, test := range map[string]func(*recipe){
		"chunks": func(r *recipe) {
			r.start("JOB=1:25", "log/x.JOB.log", "echo", "JOB", ">>runs", ";", "test", "JOB", "!=", "19").want(1, `1 / 25 failed`, `task 19 `)
			r.wantRuns(upTo(25))
		},
		"a small call asks nothing first": func(r *recipe) {
			r.script("scontrol", `echo "$*" >>asked; exec $real "$@"`)
			r.start("JOB=5000:5001", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0)
			r.wantRuns("5000 5001")
			r.match("queries", r.read("asked"), `show job \d+$`, `!config`, `!job$`)
		},
		"max-jobs-run holds across chunks": func(r *recipe) {
			r.script("job", `mkdir busy.$1; ls -d busy.* | wc -l >>widths; sleep 0.5; rmdir busy.$1`)
			r.start("--max-jobs-run", "3", "JOB=1:15", "log/x.JOB.log", "job", "JOB").want(0)
			r.match("widths", r.read("widths"), `\A([123]\n){15}\z`)
		},
		"a refused chunk cancels the earlier ones": func(r *recipe) {
			r.script("sbatch", `[[ -e accepted ]] || { $real "$@" && : >accepted; exit; }; echo 'sbatch: error: Batch job submission failed: Invalid account' >&2; exit 1`)
			r.start("JOB=1:12", "log/x.JOB.log", "sleep", "500").want(125, `sbatch refused the job: Invalid account`)
		},
		"packed, retried and chunked": func(r *recipe) {
			r.script("job", `echo $1 >>runs; (($1 % 10)) || ! mkdir tried.$1`)
			r.start("--pack", "3", "--retries", "1", "JOB=1:40", "log/x.JOB.log", "job", "JOB").want(0, `\A(kaldiq: retrying task \d0 .*\n){4}\z`)
			r.wantRuns(strings.NewReplacer("10", "10 10", "20", "20 20", "30", "30 30", "40", "40 40").Replace(upTo(40)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRecipe(t, cluster))
		})
	}
}

func TestArraysAreOff(t *testing.T) {
	r := onOwnCluster(t, "MaxArraySize=0")
	r.start("JOB=1:3", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0)
	r.wantRuns("1 2 3")
}

func TestFullJobTable(t *testing.T) {
	r := onOwnCluster(t, "MaxJobCount=12", "MinJobAge=2")
	r.start("JOB=1:20", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, `\Akaldiq: Slurm has no room .* in waves.*\n\z`)
	r.wantRuns(upTo(20))
}

// quota makes sbatch refuse what would take this folder past a number of queued tasks, as a QOS does.
func (r *recipe) quota(limit int) {
	r.script("sbatch", fmt.Sprintf(`[[ $* =~ --array=([0-9]+)-([0-9]+) ]]
		if (($(squeue -h -r -o %%Z | grep -cx "$here") + BASH_REMATCH[2] - BASH_REMATCH[1] + 1 <= %d)); then exec $real "$@"; fi
		printf 'sbatch: error: %%s\n' QOSMaxSubmitJobPerUserLimit "Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)" >&2
		exit 1`, limit))
}

func TestSubmitQuota(t *testing.T) {
	r := onSharedCluster(t)
	r.quota(4)
	r.start("JOB=1:14", "log/x.JOB.log", "echo", "JOB", ">>runs").want(0, `\Akaldiq: .*QOSMaxSubmitJobPerUserLimit.* in waves.*\n\z`)
	r.wantRuns(upTo(14))
	r.quota(0)
	r.start("--submit-patience", "2s", "JOB=1:14", "log/x.JOB.log", "true").want(125, `could not submit in 2s`)
}

func TestPackThatDies(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", `echo $1 >>runs; squeue -h -j $SLURM_JOB_ID -o 'limit %l'; case $1 in 2) kill -KILL $2;; 4) exec hog;; esac`)
	r.hog()
	r.start("--pack", "6", "--time", "2", "--mem", "100M", "JOB=1:6", "log/x.JOB.log", "job", "JOB", "$$").want(137, `2 / 6 failed`)
	r.wantRuns(upTo(6))
	r.wantAttempts("1:completed 2:sigkill 3:completed 4:out_of_memory 5:completed 6:completed")
	r.wantLog("log/x.1.log", 0, `^limit 12:00$`)
}

func TestRetryDoublesMemory(t *testing.T) {
	r := onSharedCluster(t)
	capped := r.start("--retries", "2", "--mem", "100M", "--max-mem", "150M", "capped/x.log", r.hog())
	r.start("--retries", "3", "--mem", "100M", "log/x.log", "hog").want(0, `with --mem 200M: out of memory`, `with --mem 400M: out of memory`)
	r.wantLog("log/x.log.2", 137, `limit 200M`)
	capped.want(137, `with --mem 150M`, `attempt 3\): out of memory \(limit 150M`)
}

func TestRefusedRetryKeepsItsCause(t *testing.T) {
	r := onSharedCluster(t)
	r.start("--retries", "1", "--mem", "40G", "log/x.log", "bash", "-c", "kill -KILL $BASHPID").want(137, `possibly out of memory.*the retry was refused`)
	r.wantLog("log/x.log", 137)
}

func TestResumeAfterAnInterruption(t *testing.T) {
	r := onSharedCluster(t)
	args := []string{"--max-jobs-run", "1", "JOB=1:3", "log/x.JOB.log", "test", "JOB", "=", "1", "||", r.gate(), "JOB"}
	call := r.start(args...)
	r.awaitFiles("at.2")
	call.signal(syscall.SIGINT).want(130, `2 / 3 stopped`)
	r.write("open", "")
	r.start(append([]string{"--pick", "failed"}, args...)...).want(0)
	r.wantAttempts("1:completed 2:stopped 2:completed 3:stopped 3:completed")
}

func TestProgressLine(t *testing.T) {
	r := onSharedCluster(t)
	slurmtest.Need(t, "tmux")
	r.gate()
	r.write("session", `kaldiq JOB=7:8 log/bg.JOB.log gate JOB &
		kaldiq --max-jobs-run 1 JOB=1:3 log/x.JOB.log test JOB = 1 \|\| gate JOB; wait; echo "finished $?"; read -r`)
	tmux := func(args ...string) string {
		return r.spawn(append([]string{"tmux", "-S", r.dir + "/tmux", "-f", "/dev/null"}, args...)...).want(0).stdout.String()
	}
	tmux("new-session", "-d", "-x", "100", "bash session")
	defer tmux("kill-server")
	screen := func() string { return strings.TrimSpace(tmux("capture-pane", "-p")) }
	r.await("the line", func() bool {
		r.match("the screen", screen(), `!/2 done`, `!\n`)
		return strings.HasPrefix(screen(), "1/3 done, 1 running, 1 pending (JobArrayTaskLimit), 0 failed, about ")
	})
	r.write("open", "")
	r.await("a clean screen", func() bool { return screen() == "finished 0" })
}

func TestLocalTasksKeepToTheCPUsThatWeMayUse(t *testing.T) {
	t.Parallel()
	slurmtest.Need(t, "taskset")
	r := newRecipe(t, nil).with("--backend", "local")
	r.script("job", `mkdir busy || exit; sleep 0.2; rmdir busy`)
	r.shell(`taskset -c "$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)" $cmd JOB=1:4 log/x.JOB.log job`).want(0)
}

func TestMapHintsAtATerminal(t *testing.T) {
	t.Parallel()
	slurmtest.Need(t, "script")
	r := newRecipe(t, nil)
	terminal := r.shell(`printf 'typed\n\4' | script -qec 'kaldiq map --backend local -- echo got' /dev/null`).want(0)
	r.match("the terminal", terminal.stdout.String(), `reading items from the terminal.*Ctrl-D`, `^got typed`)
}
