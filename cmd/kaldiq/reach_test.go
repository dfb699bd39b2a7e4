package main

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"kaldiq/queue/slurm/slurmtest"
)

// These tests are about how the program gets to the nodes.

// withOwnCache is a recipe whose user has never called kaldiq.
func withOwnCache(t *testing.T) *recipe {
	t.Helper()
	r := onSharedCluster(t)
	r.env = append(r.env, "XDG_CACHE_HOME="+r.dir+"/cache")
	return r
}

func (r *recipe) wantPrograms(pattern string, count int) {
	r.Helper()
	r.wantEqual("programs in "+pattern, fmt.Sprint(len(r.glob(pattern+"/*/kaldiq-*"))), fmt.Sprint(count))
}

func TestAJobRunsAlthoughTheProgramHasGone(t *testing.T) {
	r := withOwnCache(t)
	r.shell(`cp "$(command -v kaldiq)" mine`).want(0)
	call := r.spawn("./mine", "--sbatch", "--hold", "log/x.log", "true")
	job := r.job()
	r.shell(`rm mine`).want(0)
	r.slurm("scontrol", "release", job)
	call.want(0, anything)

	// Later calls copy nothing, and leave nothing.
	r.shell(`stat -c %i cache/kaldiq/*/kaldiq-* >before; mkdir empty; cd empty
		echo .. | kaldiq map -- sh -c 'find . -size +1000k; stat -c %i $0/cache/kaldiq/*/kaldiq-*' | cmp - ../before && ls -A`).want(0).wantOutput("")
}

func TestNodesNeedNoHomeFolder(t *testing.T) {
	r := withOwnCache(t)
	r.script("sbatch", `sed "s|$here/cache|/no/such/home|g" | $real "$@"`)
	r.shell(`mkdir empty; cd empty; echo 1 | kaldiq map -- echo && ls -A`).want(0).wantOutput("1\n")
	for range 2 {
		r.start("log/x.log", "true").want(0)
	}
	r.wantPrograms(".kaldiq/runner", 1)
	r.wantEqual("work folders", fmt.Sprint(r.glob("q/*.work")), "[]")
}

func TestACacheThatCannotBeWrittenIsDoneWithout(t *testing.T) {
	r := withOwnCache(t).holding()
	r.write("cache", "a file")
	r.untilHeld("log/x.log", "log/x.log", "true")
}

func TestAProgramInANoexecFolderIsCopiedToTheNode(t *testing.T) {
	r := withOwnCache(t)
	r.start("log/x.log", "true").want(0)
	// To the script, this is what a noexec mount looks like.
	r.shell(`chmod -x cache/kaldiq/*/kaldiq-*; mkdir tmp
		TMPDIR=$PWD/tmp $cmd log/x.log readlink '/proc/$PPID/exe' && ls -A tmp`).want(0).wantOutput("")
	r.wantLog("log/x.log", 0, `/tmp/kaldiq-copy\.\w+ \(deleted\)$`)
}

func TestAProgramThatOthersMayHaveWrittenIsReplaced(t *testing.T) {
	r := withOwnCache(t)
	r.start("log/x.log", "true").want(0)
	r.shell(`for p in cache/kaldiq/*/kaldiq-*; do rm $p; echo 'exit 0' >$p; chmod 777 $p; done; $cmd log/x.log true`).want(0)
}

func TestOnlyBuildsThatNoCallNeedsArePruned(t *testing.T) {
	r := withOwnCache(t)
	r.shell(`mkdir -p cache/kaldiq/{needed,stale,recent}/calls live.work; cd cache/kaldiq; touch {needed,stale,recent}/kaldiq-x
		ln -s $OLDPWD/live.work needed/calls; ln -s $OLDPWD/ended.work stale/calls; touch -d yesterday {needed,stale}/calls`).want(0)
	r.start("log/x.log", "true").want(0)
	r.shell(`cd cache/kaldiq; echo */kaldiq-x; find . -type l`).want(0).wantOutput("needed/kaldiq-x recent/kaldiq-x\n./needed/calls/live.work\n")
}

func TestASmallAddressSpaceIsForTheCommandAlone(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sbatch", `sed "1a ulimit $LIMIT" | $real "$@"`)
	r.spawn("LIMIT=-Sv 300000", "kaldiq", "log/x.log", "ulimit", "-v").want(0)
	r.wantLog("log/x.log", 0, `^300000$`)
	r.spawn("LIMIT=-v 300000", "kaldiq", "log/x.log", "true").want(1, `only 292M of address space .*VSizeFactor`)
}

func TestANodeOfAnotherArchitecture(t *testing.T) {
	r := withOwnCache(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("it has an x86 login node call Arm nodes")
	}
	r.script("uname", "echo aarch64")
	r.start("log/x.log", "true").want(1, `cannot start its runner on n\d: it is aarch64.*release archive`)
	r.match("check", r.spawn("kaldiq", "check").want(1).stdout.String(), `problem +a node cannot start`, `release\s+archive`)

	// The job runs in a namespace of its own, in which the kernel hands Arm's programs to qemu-user.
	slurmtest.Need(r, "qemu-aarch64")
	r.script("emulated", `exec unshare --user --map-root-user --mount bash -ec 'mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
		echo ":arm:M:18:\xb7\x00::$(command -v qemu-aarch64):" >/proc/sys/fs/binfmt_misc/register; exec "$@"' - "$@"`)
	r.mustBePossible("a private binfmt_misc, as from Linux 6.7", "emulated", "true")
	r.mustBePossible("a qemu-user under which a program can start itself again", "qemu-x86_64", "/bin/bash", "-c", "exec /proc/self/exe -c true")
	r.script("sbatch", `sed 's/exec "$kq_program"/exec emulated "$kq_program"/' | $real "$@"`)
	source, _ := os.Getwd()
	r.extraPatience = 2 * patience
	r.shell(`cp "$(command -v kaldiq)" bin/ && GOARCH=arm64 go build -C '` + source + `' -o "$PWD/bin/linux_arm64/kaldiq"`).want(0)
	r.spawn("bin/kaldiq", "--pack", "2", "JOB=1:2", "log/x.JOB.log", "readlink", "/proc/$PPID/exe", "|", "cat", ";", "exit", "$((JOB*3-3))").want(3, `1 / 2 failed`)
	r.wantLog("log/x.1.log", 0, `qemu-aarch64`)
}
