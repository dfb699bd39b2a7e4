package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// kill ends a client as a login node's watchdog would.
func (c *invocation) kill() {
	c.Helper()
	c.signal(syscall.SIGKILL)
	<-c.done
}

func (r *recipe) kaldiq(args ...string) *invocation {
	return r.spawn(append([]string{"kaldiq"}, args...)...)
}

func offCluster(t *testing.T) *recipe {
	t.Helper()
	t.Parallel()
	return newRecipe(t, nil).with("--backend", "local")
}

func TestAttachCarriesOnAsTheCallWouldHave(t *testing.T) {
	r := onOwnCluster(t, "MaxArraySize=3")
	r.gate()
	r.script("job", `gate $1; (($1 != 2)) || ! mkdir tried && exit $(($1 == 4 ? 7 : 0)); exit 1`)
	first := r.start("--retries", "1", "--max-jobs-run", "2", "JOB=1:5", "log/x.JOB.log", "job", "JOB")
	r.awaitFiles("at.1", "at.2")
	first.kill()
	r.write("open", "")
	r.kaldiq("attach").want(7, `taking over the call for log/x.JOB.log`, `retrying task 2`, `1 / 5 failed`)
	r.wantRuns("1 2 2 3 4 4 5")
	r.wantAttempts("1:completed 2:exit 2:completed 3:completed 4:exit 4:exit 5:completed")
	r.kaldiq("attach").want(0, `nothing to attach to`)
}

func TestAttachOnlyWaitsForALiveClient(t *testing.T) {
	r := offCluster(t)
	owner := r.start("log/x.log", r.gate(), "1", ";", "exit", "3")
	r.awaitFiles("at.1")
	impatient, patient := r.kaldiq("attach"), r.kaldiq("attach")
	impatient.hear(`waiting for the call`)
	patient.hear(`waiting for the call`)
	impatient.signal(syscall.SIGINT).want(130, anything)
	r.write("open", "")
	owner.want(3, `job failed`)
	patient.want(3, `job failed`, `!taking over`)
	r.wantRuns("1")
}

func TestOnlyOneOfManyTakesOver(t *testing.T) {
	r := offCluster(t)
	first := r.start("log/x.log", r.gate(), "1")
	r.awaitFiles("at.1")
	first.kill()
	many := r.shell(`for i in 1 2 3 4; do kaldiq attach || echo failed & done; wait`)
	r.await("a second run", func() bool { return r.read("runs") == "1\n1\n" })
	r.write("open", "")
	many.want(0, `taking over`, `!(?s)taking over.*taking over`).wantOutput("")
	r.wantAttempts("1:requeued 1:completed")
}

func TestDetachedCallIsTakenOverByTheSameCall(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			r := onSharedCluster(t).with("--detach", "true")
			args := []string{"log/train.log", "echo", "early", ";", r.gate(), "1", ";", "echo", "late"}
			first := r.start(args...)
			r.awaitFiles("at.1")
			if r.job(); signal == syscall.SIGKILL {
				first.kill()
			} else {
				first.signal(signal).want(128+int(signal), `\A.*batch jobs go on.*kaldiq attach --dir q\n\z`)
			}
			r.shell(`mv log/train.log log/train.1.log`).want(0) // as ESPnet does
			again := r.start(args...)
			again.hear(`taking over`)
			r.write("open", "")
			again.want(0, `\A.*\n\z`)
			r.wantRuns("1")
			r.wantLog("log/train.log", 0, `^early\nlate$`)
		})
	}
}

func TestCtrlCAndCancelEndADetachedCall(t *testing.T) {
	r := onSharedCluster(t).with("--detach", "true")
	first := r.start("log/a.log", r.gate(), "1")
	r.awaitFiles("at.1")
	first.signal(syscall.SIGINT).want(130, `stopped: interrupted`)
	r.awaitDeath(1)
	second := r.start("log/b.log", "gate", "2")
	r.awaitFiles("at.2")
	second.signal(syscall.SIGHUP).want(129, `detached`)
	r.match("cancel", r.kaldiq("cancel").want(0).stdout.String(), `cancelled job \d+`)
	r.awaitDeath(2)
	r.wantAttempts("1:stopped 1:stopped")
	r.wantLog("log/b.log", 1, `cancelled by kaldiq cancel`)
}

func TestAnotherCallCancelsADeadOneAndKeepsItsLog(t *testing.T) {
	r := onSharedCluster(t).with("--detach", "true")
	first := r.start("log/x.log", "echo", "precious", ";", r.gate(), "1")
	r.awaitFiles("at.1")
	first.kill()
	r.start("--mem", "200M", "log/x.log", "echo", "precious", ";", "!", "kill", "-0", "$(<pid.1)").want(0, `cancelled job \d+, which a call that died`)
	r.wantLog("log/x.log.1", 1, `^precious$`, `its client died`)
}

func TestPickTakesOverAndLocalTasksUseNoRetry(t *testing.T) {
	r := offCluster(t).with("--pick", "failed", "--max-jobs-run", "1")
	r.gate()
	r.script("job", `case $1 in 1) echo 1 >>runs;; 2) echo 2 >>runs; [[ -e open ]];; *) gate $1;; esac`)
	args := []string{"JOB=1:4", "log/x.JOB.log", "job", "JOB"}
	first := r.start(args...)
	r.awaitFiles("at.3")
	first.kill()
	r.awaitDeath(3)
	r.write("open", "")
	r.start(args...).want(0, `\A.*taking over.*\n\z`)
	r.wantRuns("1 2 2 3 3 4")
}

func TestVerifyGivesALiveClientsVerdict(t *testing.T) {
	r := onSharedCluster(t)
	first := r.start("--pack", "2", "JOB=1:2", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1")
	r.job()
	first.kill()
	r.write("open", "")
	r.await("the job to end", func() bool { return len(r.liveJobs()) == 0 })
	r.script("squeue", `$real "$@" | sed 's/COMPLETED    /OUT_OF_MEMORY/'`) // only cgroups give this
	r.kaldiq("list", "--verify").want(0)
	r.wantAttempts("1:completed 2:out_of_memory")
}

func TestAKilledClientLosesNothing(t *testing.T) {
	r := offCluster(t)
	for round := range 8 {
		log := fmt.Sprintf("r%d/log/x.JOB.log", round)
		first := r.start("JOB=1:400", log, "echo", "JOB", fmt.Sprint(">>runs.", round))
		r.awaitFiles(fmt.Sprintf("r%d/log/x.%d.log", round, 3+round))
		first.kill()
		r.kaldiq("list", "--verify").want(0, anything)
		for line := range strings.Lines(r.kaldiq("failures", "--json", fmt.Sprint("r", round)).want(0, anything).stdout.String()) {
			for task := range strings.FieldsSeq(r.read(fmt.Sprint("runs.", round))) {
				if strings.Contains(line, `"task":`+task+`,`) && strings.Contains(line, "before it started") {
					t.Errorf("task %s ran: %s", task, line)
				}
			}
		}
	}
}

func TestAClientWhoseFolderIsRemovedLeavesTheNextCallAlone(t *testing.T) {
	r := onSharedCluster(t)
	old := r.start("--max-jobs-run", "1", "JOB=1:2", "exp/log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1")
	old.signal(syscall.SIGSTOP)
	r.shell(`rm -r exp && $cmd JOB=1:2 exp/log/x.JOB.log echo new JOB`).want(0)
	old.signal(syscall.SIGCONT).want(1, `stopped: the call's folder was removed`)
	r.awaitDeath(1)
	r.wantRuns("1")
	r.wantLog("exp/log/x.1.log", 0, `^new 1$`)
	r.wantLog("exp/log/x.2.log", 0, `^new 2$`)
	r.wantEqual("files", fmt.Sprint(len(r.glob("exp/*/*"))), "3")
}

func TestTheJournalHoldsNoEnvironment(t *testing.T) {
	r := onSharedCluster(t)
	r.env = append(r.env, "SECRET=hunter2", "TOKEN=swordfish")
	r.start("--sbatch", "--export=ALL,TOKEN=swordfish", "log/x.log", "printenv", "TOKEN").want(0)
	r.wantLog("log/x.log", 0, `^swordfish$`)
	r.match("the journal", r.shell(`cat q/*`).want(0).stdout.String(), `"plan"`, `!hunter2|swordfish`)
}

func TestAJournalCannotNameAnotherFile(t *testing.T) {
	r := offCluster(t)
	first := r.start("--max-jobs-run", "1", "JOB=1:2", "log/x.JOB.log", r.gate(), "JOB")
	r.awaitFiles("at.1")
	first.kill()
	r.awaitDeath(1)
	r.write("thesis.1", "one\n")
	r.write("thesis.2", "two\n")
	r.shell(`sed -i 's|log/x.JOB.log|thesis.JOB|' q/*.jsonl && kaldiq cancel && head thesis*`).want(0, anything)
	r.wantAttempts("1:stopped 2:stopped")
	r.wantEqual("the files", fmt.Sprint(len(r.glob("thesis*")), r.read("thesis.1"), r.read("thesis.2")), "2one\ntwo\n")
}

func TestAnotherUsersJournalIsNotActedOn(t *testing.T) {
	r := offCluster(t)
	r.write("probe", "")
	r.mustBePossible("root, to give a file away", "chown", "5", "probe")
	r.start("a/x.log", "echo", "1", ">>runs", ";", "false").want(1, anything)
	first := r.start("b/x.log", r.gate(), "2")
	r.awaitFiles("at.2")
	first.kill()
	r.shell(`chown 5 ?/q/*.jsonl; touch open`).want(0)
	r.kaldiq("rerun").want(125, `another user's`)
	r.kaldiq("attach").want(0, `another user's`)
	r.wantRuns("1 2")
}

// The first release wrote no setup and no launch, which is all that tells its journals from ours.
func TestACallOfTheFirstReleaseIsReportedAndNotTakenOver(t *testing.T) {
	r := offCluster(t)
	first := r.start("--max-jobs-run", "1", "JOB=1:2", "log/x.JOB.log", "((JOB==2))", "&&", r.gate(), "JOB")
	r.awaitFiles("at.2")
	first.kill()
	r.shell(`sed -i '/^{"\(setup\|launch\)"/d' q/*.jsonl`).want(0)
	r.match("failures", r.kaldiq("failures").want(0, anything).stdout.String(), `1 task failed`)
	r.kaldiq("attach").want(0, `an older kaldiq wrote it`, `!taking over`)
	r.wantRuns("2")
}

func TestEverySpellingOfALogIsTheSameLog(t *testing.T) {
	r := offCluster(t)
	r.shell(`mkdir -p a/log b scratch/logs d; ln -s a alias; ln -s ../a/log b/log; ln -s ../scratch/logs d/log`).want(0)
	r.gate()
	for held, others := range map[string][]string{
		"a/log/t.JOB.log": {"N=1:2 a//log/./t.N.log", "JOB=2:3 alias/log/t.JOB.log", "a/log/t.1.log", "JOB=1:2 b/log/t.JOB.log", "b/log/../log/t.2.log"},
		"d/log/t.JOB.log": {"JOB=1:2 scratch/logs/t.JOB.log"},
		"e/JOB/log/t.log": {"JOB=1:1 e/JOB/log/t.log", "e/1/log/t.log"},
	} {
		first := r.start("JOB=1:2", held, "gate", "JOB")
		r.awaitFiles("at.1")
		for _, other := range others {
			r.shell(`$cmd `+other+` true`).want(125, `another call .* is running`)
		}
		r.start("JOB=3:4", held, "true").want(0)
		first.signal(syscall.SIGTERM).want(143, anything)
		if err := os.Remove(r.dir + "/at.1"); err != nil {
			t.Fatal(err)
		}
	}
}
