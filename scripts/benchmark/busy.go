package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue/slurm"
)

// queueWait is how long every job waits on the busy cluster, and heldFor what --hold is given.
const (
	queueWait = 20 * time.Second
	heldFor   = time.Minute
)

// shapedCalls is a $cmd that gives each kind of call its own options, and has each task note its CPU time.
const shapedCalls = `#!/bin/bash
case $* in
  */make_mfcc_*) options='--mem 1G' ;;
  */align.*) options='--num-threads 2' ;;
  */acc.*) options='--mem 2G' ;;
  */update.*) options='--mem 4G --time 30' ;;
esac
exec %s $options "$@" \; 'status=$?' \; times '>>../cpu' \; exit '$status'
`

func (b bench) busy() *measure {
	training := b.newTraining()
	enter := func(name, launcher string, options ...string) *trial {
		return &trial{
			name: name, slurm: name != "run.pl", missing: training.missing, patience: 2 * time.Hour,
			// A job's start time is no event to Slurm, so it must look every second.
			settings: []string{"SchedulerParameters=sched_interval=1", "MinJobAge=7200"},
			prepare: func(l *lab) error {
				return errors.Join(l.write("shaped", fmt.Sprintf(shapedCalls, launcher)), l.makeBusy())
			},
			run: func(l *lab) error {
				if err := training.run(l, options, l.path("shaped")); err != nil {
					return err
				}
				return l.recordBill()
			},
		}
	}
	held := fmt.Sprintf("%s --hold %.0fs", b.kaldiq, heldFor.Seconds())
	oneJob := enter("kaldiq, the recipe as one job", held, "--within", b.kaldiq+" --num-threads 8 --mem 2G")
	fromLogin, runPl := enter("kaldiq --hold 60s", held), enter("run.pl", "run.pl")
	return &measure{
		name: "busy", title: "The monophone recipe on a busy cluster",
		method: "Every job waits 20 s, with sched_interval=1, and another user has 22 of the 32 CPUs. The calls have five shapes, from the default to --num-threads 2 and --mem 4G. " +
			"Billed is each job's CPUs times its run time, with a holder's idle minute at the end. Used is the tasks' own CPU time.",
		trials:  []*trial{oneJob, fromLogin, runPl, b.lengthy(idle(enter("slurm.pl", "slurm.pl")))},
		targets: []target{atMost(oneJob, jobsSubmitted, 1), waitsAtMost(oneJob, runPl, 1), waitsAtMost(fromLogin, runPl, 3)},
	}
}

func waitsAtMost(t, runPl *trial, waits float64) target {
	return target{fmt.Sprintf("%s: time ≤ %g × 20 s plus that of %s", t.name, waits, runPl.name), func() (string, verdict) {
		took, known := t.figure(elapsed)
		work, workKnown := runPl.figure(elapsed)
		if !known || !workKnown {
			return "", notMeasured
		}
		waited := (took - work) / queueWait.Seconds()
		return significant(waited) + " × 20 s", verdictOf(waited <= waits)
	}}
}

// makeBusy starts the other user's jobs, and puts an sbatch on PATH that makes each of ours wait.
func (l *lab) makeBusy() error {
	if l.cluster == nil {
		return nil
	}
	sbatch, err := exec.LookPath("sbatch")
	if err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := l.leaveRoot(); err != nil {
			return err
		}
	}
	for node, cpus := range map[string]int{"n1": 14, "n2": 8} {
		err = errors.Join(err, l.run("salloc", "--no-shell", "--job-name=other", "--nodelist="+node, "--ntasks="+strconv.Itoa(cpus)))
	}
	l.user = nil
	l.env = append(l.env, "PATH="+l.dir+":"+os.Getenv("PATH"))
	return errors.Join(err, l.write("sbatch", fmt.Sprintf("#!/bin/bash\nexec %s --begin=now+%.0f \"$@\"\n", sbatch, queueWait.Seconds())))
}

// recordBill counts our jobs, each element of an array as one, and compares their CPU time with the tasks'.
func (l *lab) recordBill() error {
	if l.cluster == nil {
		return nil
	}
	jobs, errJobs := l.output("squeue", "--noheader", "--array", "--states=all", "--format=%j %T %C %M")
	noted, errNoted := os.ReadFile(l.path("cpu"))
	if err := errors.Join(errJobs, errNoted); err != nil {
		return err
	}
	var count, billed, used float64
	for line := range strings.Lines(jobs) {
		var name, state, clock string
		var cpus float64
		if _, err := fmt.Sscan(line, &name, &state, &cpus, &clock); err != nil {
			return fmt.Errorf("squeue printed %q: %w", line, err)
		}
		ran, _ := slurm.ParseTime(clock)
		if name == "kaldiq-hold" && state == "RUNNING" {
			ran += heldFor
		}
		if name != "other" && name != "true" { // that one has only warmed the cluster up
			count++
			billed += cpus * ran.Seconds()
		}
	}
	for _, word := range regexp.MustCompile(`\d+m[\d.]+s`).FindAllString(string(noted), -1) {
		spent, _ := time.ParseDuration(word)
		used += spent.Seconds()
	}
	l.trial.record(jobsSubmitted, count)
	l.trial.record(billedOverUsed, billed/used)
	return nil
}
