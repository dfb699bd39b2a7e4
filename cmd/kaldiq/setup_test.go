package main

import (
	"strings"
	"testing"
)

func TestInitThenCheck(t *testing.T) {
	r := onOwnCluster(t, "PartitionName=shared Nodes=n1 MaxTime=2-0")
	r.match("check", r.start("check").want(1).stdout.String(), `^problem .*No partition specified`, `fix: .*kaldiq init`)
	r.start("init").want(0, `wrote conf/slurm.conf`)
	r.match("the rules", r.read("conf/slurm.conf"), `^command sbatch --export=ALL .*--partition=shared$`, `^option gpu=\* .*--partition=gpu$`, `^#   short +2 +16 +62.5G +2 +00:05:00$`)
	r.match("check", r.start("check").want(0).stdout.String(), `^ok +Slurm accepts --gpu 1`, `^ok +a tiny job ran`, `^ok +--hold works`, `^note +--partition`, `!problem`,
		`^ok +on this host your calls share the folder /\S+, which is yours\s+alone\s+\(mode\s+0700\)`, `^ok +no process stays`)
	r.wantEqual("files", r.shell("ls -A").want(0).stdout.String(), "conf\n")

	r.spawn("SBATCH_EXPORT=NONE", "MINE=seen", "kaldiq", "--gpu", "2", "log/gpu.log", "printenv", "MINE", "SLURM_CPUS_ON_NODE").want(0)
	r.wantLog("log/gpu.log", 0, `^seen\n2$`)
	r.match("explain", r.start("explain", "--gpu", "a100:2", "log/x.log", "true").want(0).stdout.String(), `--cpus-per-task=2\b`)
	r.match("explain", r.start("explain", "--gpu", "2", "--num-threads", "6", "log/x.log", "true").want(0).stdout.String(), `--cpus-per-task=6\b`)

	r.write("conf/slurm.conf", "mine")
	r.start("init").want(125, `exists, and is left as it is`)
	r.wantEqual("the rules", r.read("conf/slurm.conf"), "mine")
	r.start("init", "--force").want(0, anything)
	r.match("the rules", r.read("conf/slurm.conf"), `^command`)
}

func TestCheckFindsWhatBites(t *testing.T) {
	for name, test := range map[string]struct {
		rules, sbatch string
		want          []string
	}{
		"a wrong partition":  {"option big=* -p large --mincpus $0", "", []string{`^problem +Slurm refuses --big 1 \(conf/slurm.conf:2\)`, `fix: +there is no partition "large"`}},
		"an unshared folder": {"", `sed "s|$here|$here.elsewhere|g" | $real "${@/$here/$here.elsewhere}"`, []string{`^problem +the nodes cannot see this folder`, `fix: +work on storage`}},
		"no bash":            {"", `sed '1s|bash|nosuch|' | $real "$@"`, []string{`^problem +a node has no /bin/bash`}},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSharedCluster(t)
			if r.write("conf/slurm.conf", "command sbatch\n"+test.rules); test.sbatch != "" {
				r.script("sbatch", test.sbatch)
			}
			r.match("check", r.start("check").want(1).stdout.String(), test.want...)
		})
	}
}

func TestCheckOfWhatTasksRunIn(t *testing.T) {
	r := onSharedCluster(t)
	r.write("conf/slurm.conf", "command sbatch\noption --mem=* --mem=$0\n")
	r.match("check", r.start("check", "--wrapper", "false").want(1).stdout.String(),
		`^note +warning: conf/slurm.conf:2 is no rule for --mem`, `fix: +every task runs inside --wrapper`)
	r.write("path.sh", "echo no Kaldi here; exit 3\n")
	r.match("check", r.start("check").want(1).stdout.String(), `(?s)^problem +a tiny job failed: .*no\s+Kaldi\s+here`, `fix: +every task sources ./path.sh`)
}

func TestCheckShowsWhatStaysOnThisHost(t *testing.T) {
	r := onSharedCluster(t)
	r.holdFor("5m")
	shown := func(status int, variables ...string) string {
		return strings.Join(strings.Fields(r.spawn(append(variables, "kaldiq", "check", "-p", "none")...).want(status).stdout.String()), " ")
	}
	r.match("check", shown(1), `note process \d+ stays here for \S+ ?\S*, with job \d+ \(running, 1 srun\); it listens only on /`)
	r.start("cancel").want(0, anything)
	r.match("check", shown(1), `ok no process stays here`)

	r.shell("mkdir -m 755 open").want(0)
	r.match("check", shown(1, "KALDIQ_RUNTIME_DIR="+r.dir+"/open"), `problem your calls cannot share .* is not a folder of yours with mode 0700`)
}

func TestInitAndCheckWhereLittleCanBeSeen(t *testing.T) {
	for what, rules := range map[string][]string{
		"nodes":      {`^#   short +2 +00:05:00$`, `^option gpu=\* .*--partition=gpu$`},
		"partitions": {`^command sbatch --export=ALL$`, `^option gpu=\* --gres=gpu:\$0 [^#]*\)$`},
	} {
		t.Run(what, func(t *testing.T) {
			r := onOwnCluster(t, "PrivateData=jobs,nodes,"+what)
			r.asOrdinaryUser()
			r.start("init").want(0, `wrote conf/slurm.conf`)
			r.match("the rules", r.read("conf/slurm.conf"), append(rules, `^# It does not show you its `+what)...)
			r.match("check", r.start("check").want(0).stdout.String(),
				`^note +the cluster does not show you its `+what, `^ok +Slurm accepts --gpu 1`, `^ok +a tiny job ran`, `^ok +--hold works`)
			r.match("check", r.start("check", "-p", "large").want(1).stdout.String(), `fix: +there is no partition "large"`)
		})
	}
}

func TestCheckOfForbiddenSteps(t *testing.T) {
	r := onOwnCluster(t)
	r.script("srun", `[[ $1 == --version ]] && exec $real "$@"; echo 'not from a login node' >&2; exit 1`)
	r.match("check", r.start("check").want(0).stdout.String(), `^note +--hold would not work here: .*not from a login node`)
	r.match("check", r.start("check", "--hold", "60s").want(1).stdout.String(), `^problem +--hold does not work`, `fix: +drop --hold`)
}
