//go:build vm

package main

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"kaldiq/queue/slurm/slurmtest"
)

// These tests need real cgroups and real NFS, and so run only under scripts/test --vm.

// An emulated machine takes minutes over a Kaldi recipe.
func init() { patience *= 4 }

// inVM makes a folder on NFS, which the nodes see as another client does.
func inVM(t *testing.T) *recipe {
	t.Helper()
	t.Parallel()
	r := newRecipe(t, &slurmtest.Cluster{Conf: os.Getenv("SLURM_CONF")})
	if kind := r.spawn("stat", "-f", "-c", "%T", ".").want(0).stdout.String(); kind != "nfs\n" {
		t.Fatalf("%s is on %q; run this with scripts/test --vm", r.dir, kind)
	}
	return r
}

// plainAndHeld runs a test with batch jobs, and with slots.
func plainAndHeld(t *testing.T, test func(*recipe)) {
	t.Helper()
	t.Parallel()
	t.Run("plain", func(t *testing.T) { test(inVM(t)) })
	t.Run("held", func(t *testing.T) {
		r := inVM(t).holding()
		r.untilHeld("log/first.log", "--mem", "100M", "log/first.log", "true")
		test(r)
	})
}

func TestVMKillForMemoryBlamesOneTask(t *testing.T) {
	plainAndHeld(t, func(r *recipe) {
		// It exits 0 although a part of it was killed.
		r.script("job", `(($1 != 2)) || dd if=/dev/zero of=/dev/null bs=300M count=1; true`)
		for _, pack := range []string{"3", "auto"} {
			r.start("--pack", pack, "--max-jobs-run", "1", "--mem", "100M", "JOB=1:3", pack+"/x.JOB.log", "job", "JOB").want(137, `1 / 3 failed`, `task 2 .*out of memory \(limit 100M`)
			r.wantLog(pack+"/x.3.log", 0)
		}
	})
}

func TestVMOutputsAndInputsAreVisibleAtOnce(t *testing.T) {
	plainAndHeld(t, func(r *recipe) {
		// Each side looks for a file before the other has made it, which NFS remembers.
		r.shell(`set -e; mkdir -p in out/1 out/2 exp/log
			for i in 1 2 3 4 5; do
				echo $i >in/$i
				test ! -f x$i -a ! -f out/2/$i.ark -a ! -f exp/$i.mdl || exit
				$cmd --mem 100M JOB=1:2 exp/log/$i.JOB.log test ! -f in/$((i + 1)) '&&' cat in/$i '|' tee x$i out/JOB/$i.ark '>${unnamed:-exp}/'$i.mdl
				test -f x$i -a -f exp/$i.mdl
				cat out/2/$i.ark
			done`).want(0).wantOutput("1\n2\n3\n4\n5\n")
	})
}

func TestVMPoolRunsEachTaskOnce(t *testing.T) {
	r := inVM(t)
	r.start("--pack", "auto", "--max-jobs-run", "4", "JOB=1:40", "log/x.JOB.log", "mkdir", "ran.JOB", "&&", "test", "JOB", "!=", "9").want(1, `1 / 40 failed`, `task 9 `)
	r.wantEqual("tasks and attempts", fmt.Sprint(len(r.glob("ran.*")), len(r.attempts())), "40 40")
	r.wantEqual("work folders", fmt.Sprint(r.glob("q/*.work")), "[]")
}

func TestVMFollowShowsOutputAsItIsWritten(t *testing.T) {
	r := inVM(t)
	call := r.start("--follow", "true", "log/x.log", "echo", "first", ";", "until", "ls", "|", "grep", "-q", "open", ";", "do", "sleep", "1", ";", "done", ";", "echo", "last")
	r.await("the first line", func() bool { return call.stdout.String() == "first\n" || !call.running() })
	r.write("open", "")
	call.want(0).wantOutput("first\nlast\n")
}

func TestVMCallHasOneOwnerAcrossClients(t *testing.T) {
	r := inVM(t)
	r.script("elsewhere", `exec unshare --mount --uts sh -ec 'cd /; mount-home; hostname "$1"; cd "$0"; KALDIQ_RUNTIME_DIR=/run/$1; shift; exec "$@"' "$PWD" "$@"`)
	r.script("job", `: >at.$1; until ls | grep -q open; do sleep 1; done; mktemp ran.$1.XXXX; (($1 == 1)) || ! mkdir tried`)
	client := r.start("--retries", "1", "JOB=1:2", "log/x.JOB.log", "job", "JOB")
	r.await("both tasks", func() bool { return len(r.glob("at.*")) == 2 })
	r.match("status", r.spawn("elsewhere", "login2", "kaldiq", "status", "--json").want(0).stdout.String(), `"client_alive":true`)
	client.signal(syscall.SIGKILL).want(-1)
	heirs := []*invocation{r.spawn("elsewhere", "login2", "kaldiq", "attach"), r.spawn("elsewhere", "login3", "kaldiq", "attach")}
	r.await("one to take over", func() bool { return len(r.glob("q/*.work/owner.*")) > 0 })
	r.write("open", "")
	for _, heir := range heirs {
		heir.want(0, anything)
	}
	r.wantEqual("runs", fmt.Sprint(len(r.glob("ran.1.*")), len(r.glob("ran.2.*"))), "1 2")
	r.wantAttempts("1:completed 2:exit 2:completed")
}

// A recipe in Kaldi's manner, in which each call reads what the last one wrote.
func TestVMRecipeOfShortCalls(t *testing.T) {
	plainAndHeld(t, func(r *recipe) {
		r.write("path.sh", "export PATH=$PWD/utils:$PATH\n")
		r.write("utils/add", "#!/bin/sh\nawk '{ sum += $1 } END { print sum }' \"$@\"\n")
		r.shell(`set -e; mkdir exp; echo 0 >exp/0.mdl
			for n in 1 2 3; do mkdir -p data/split3/$n; seq $n >data/split3/$n/feats; done
			for x in 0 1 2; do
				$cmd --mem 100M JOB=1:3 exp/log/acc.$x.JOB.log add exp/$x.mdl data/split3/JOB/feats \> exp/$x.JOB.acc
				$cmd --mem 100M exp/log/update.$x.log add exp/$x.*.acc \> exp/$((x + 1)).mdl
				rm exp/$x.mdl exp/$x.*.acc
			done
			cat exp/3.mdl`).want(0).wantOutput("130\n")
	})
}

func TestVMMonophoneRecipeGivesTheModelOfRunPl(t *testing.T) {
	inVM(t).holding().wantModelOfRunPl("--utterances 3 --passes 2", "kaldiq", "kaldiq --hold 60s")
}
