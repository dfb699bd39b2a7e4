package main

import (
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
)

// streams are what map promises on every backend, and so join the conformance suite.
var streams = map[string]func(*recipe){
	"map prints while its producer runs, and keeps that when a late line is bad": func(r *recipe) {
		r.script("after", `until grep -qs "$1" got; do sleep 0.05; done`)
		r.shell(`{ echo 1; after 1; echo 2; echo 3; printf 'x\0\n4\n'; } | `+r.mapCmd()+` --pack 2 -- echo >got`).want(125,
			`line 4 of the input: it has a NUL`, `the work files are kept in kaldiq-map-`)
		r.wantEqual("output", r.read("got"), "1\n2\n3\n")
		r.wantEqual("results", fmt.Sprint(len(r.glob("kaldiq-map-*/map.data/out/*"))), "3")
	},
	"map of an endless input ends with its reader, and leaves nothing": func(r *recipe) {
		r.shell(`yes | ` + r.mapCmd() + ` --pack 8 -j 1 -- echo | head -n 3; echo ${PIPESTATUS[1]}`).want(0).wantOutput("y\ny\ny\n141\n")
		r.wantEqual("files", strings.Join(r.glob("kaldiq-map*"), " "), "")
	},
	"a map's task ends with its command, though a child has its stdout": func(r *recipe) {
		r.script("job", `(until [[ -e open || ! -d $here ]]; do sleep 0.1; done) & [ $1 = 1 ] || sleep 0.1; echo $1`)
		r.shell(`seq 3 | ` + r.mapCmd() + ` --pack 3 -- job`).want(0).wantOutput("1\n2\n3\n")
		r.write("open", "")
	},
	"what path.sh prints is no part of a map's output": func(r *recipe) {
		if r.isLocal() { // which reads path.sh only then
			r.with("--wrapper", "env")
		}
		for _, enter := range []string{"", `[ "$INSIDE" ] || INSIDE=1 exec bash "$0" "$@"`, `[ "$INSIDE" ] || INSIDE=1 exec bash "$0" "$@" 8>&-`} {
			r.write("path.sh", "echo loading modules\n"+enter+"\n")
			r.shell(`rm -rf d; seq 2 | ` + r.mapCmd() + ` --dir d -- echo`).want(0).wantOutput("1\n2\n")
			r.wantLog("d/log/map.1.log", 0, `^loading modules$`)
		}
	},
	"a map's item chooses its resources": func(r *recipe) {
		r.write("grid.csv", "threads,mem\n1,100M\n2,\n1,200M\n")
		r.shell(r.mapCmd() + ` --csv --header --num-threads {threads} --mem {mem} --dir d -- echo {#} <grid.csv`).want(0).wantOutput("1\n2\n3\n")
		r.wantLog("d/log/map.2.log", 0, `threads=2$`)
		r.wantLog("d/log/map.3.log", 0, `threads=1$`)
	},
}

func init() { maps.Copy(conformance, streams) }

func TestMapGathersItemsForSlurm(t *testing.T) {
	r := onSharedCluster(t)
	r.script("sbatch", `echo >>$here/submitted; exec $real "$@"`)
	r.shell(`for n in $(seq 12); do echo $n; sleep 0.1; done | kaldiq map --pack 12 -- echo | xargs`).want(0).wantOutput("1 2 3 4 5 6 7 8 9 10 11 12\n")
	if submissions := len(r.read("submitted")); submissions > 6 {
		t.Errorf("%d submissions for 12 lines", submissions)
	}
}

func TestMapAsksSlurmForEachItemsMemory(t *testing.T) {
	r := onSharedCluster(t)
	r.spawn("kaldiq", "map", "--over", "mb=100,200,100", "--mem", "{mb}M", "--", "sh", "-c", "echo {mb} $SLURM_MEM_PER_CPU").want(0).wantOutput("100 100\n200 200\n100 100\n")
}

func TestMapHoldsAFastProducerBack(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	// The first task waits, so nothing can be printed. The producer goes on only as far as the buffers let it.
	r.script("job", `[[ $1 != 513 ]] || : >far; [[ $1 != 1 ]] || until [[ -e open ]]; do sleep 0.1; done`)
	c := r.shell(`{ seq -f '%0500g' 20000; : >produced; } | GOMAXPROCS=2 kaldiq map --backend local -j 4 -- job {#}`)
	r.awaitFiles("far")
	if blocks := len(r.glob("kaldiq-map-*/map.data/items/*")); blocks > 64 || len(r.glob("produced")) > 0 {
		t.Errorf("the input was read on, to %d blocks of items", blocks)
	}
	r.spawn("kaldiq", "cancel").want(0, anything)
	<-c.done
}

func TestMapOfAStreamDropsOldOutputUnlessItHasADir(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	r.script("produce", `printf '%s\n' 40000000 40000000 2000 2000; until [[ -e all ]]; do sleep 0.05; done`)
	r.script("consume", `head -c 80004000 >/dev/null; echo */map.data/out/* | xargs -n 1 basename | xargs; : >all; cat`)
	r.shell(`produce | kaldiq map --backend local -- head -c {} /dev/zero | consume`).want(0).wantOutput("2 3 4\n")
	r.shell(`rm all; produce | kaldiq map --backend local --dir d -- head -c {} /dev/zero | consume`).want(0).wantOutput("1 2 3 4\n")
}

func TestAKeptFolderHasTheFilesOfQuickTasks(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	const cmd = `kaldiq map --backend local --keep-going`
	r.shell(`seq 50 | xargs -I N sh -c 'echo N >N'; seq 0 50 | `+cmd+` -- cat | wc -l`).want(0, "the work files are kept").wantOutput("50\n")
	r.wantEqual("logs", fmt.Sprint(len(r.glob("kaldiq-map-*/log/map.*.log"))), "51")
	// With their inputs gone, the tasks that succeeded could not run again.
	r.shell(`rm $(seq 50); echo 0 >0; seq 0 50 | ` + cmd + ` --dir kaldiq-map-* --pick failed -- cat | cmp - <(seq 0 50)`).want(0)
}

func TestTheLogsThatJSONNamesAreThereWhileMapRuns(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	r.script("produce", `seq 50; until [[ -e all ]]; do sleep 0.05; done`)
	r.script("consume", `head -n 50 | grep -o 'kaldiq-map-[^"]*\.log' | xargs grep -l '^# Ended (code 0)' | wc -l; : >all; cat`)
	r.shell(`produce | kaldiq map --backend local --json -- echo | consume`).want(0).wantOutput("50\n")
}

func TestTheSameMapTakesOverItsDetachedTasks(t *testing.T) {
	r := onSharedCluster(t)
	r.script("job", r.gate()+` $1; echo "done $1"`)
	args := []string{"map", "--detach", "true", "--dir", "d", "--over", "n=1,2", "--", "job"}
	first := r.start(args...)
	r.awaitFiles("at.1", "at.2")
	first.signal(syscall.SIGHUP).want(129, "detached", "!--pick failed")
	r.start(append(args, "other")...).want(125, "the command has changed.*kaldiq cancel --dir d ends it")
	second := r.start(args...)
	second.hear("taking over")
	r.write("open", "")
	second.want(0, anything).wantOutput("done 1\ndone 2\n")
	r.wantRuns("1 2")
	r.start("map", "--detach", "true", "--", "job").want(125, "--detach needs --dir")
}

func TestAKilledMapOfAStreamResumes(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	r.script("job", `echo "$1 begins"; if [[ $1 == 2 ]]; then `+r.gate()+` $1; else echo $1 >>runs; fi; echo "$1 ends"`)
	const cmd = `kaldiq map --backend local -j 1 --dir d --pick incomplete -- job`
	killed := r.shell(`exec ` + cmd + ` < <(seq 3; until [[ -e open ]]; do sleep 0.1; done)`)
	r.awaitFiles("at.2")
	r.shell(`echo 9 | `+cmd).want(125, "another call .* is running")
	killed.signal(syscall.SIGKILL)
	r.awaitDeath(2)
	r.write("open", "")
	r.shell(`seq 4 | `+cmd+` | xargs`).want(0, anything).wantOutput("1 begins 1 ends 2 begins 2 ends 3 begins 3 ends 4 begins 4 ends\n")
	r.wantRuns("1 2 2 3 4")
}

func TestMapStopsWhileItsInputIsOpen(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, nil)
	const stalled = ` < <(echo 1; exec tail --pid=$$ -f /dev/null 2>/dev/null)`
	r.shell(`kaldiq map --backend local --fail-fast true --dir d -- false`+stalled).want(1, "job failed")
	r.shell(`kaldiq map --backend local -- echo` + stalled + ` | head -n 1; echo ${PIPESTATUS[0]}`).want(0).wantOutput("1\n141\n")
	idle := r.shell(`exec kaldiq map --backend local -- echo` + stalled)
	r.await("the output", func() bool { return idle.stdout.String() == "1\n" })
	idle.signal(syscall.SIGTERM).want(143, "the work files are kept")
}
