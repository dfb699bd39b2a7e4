package main

import "testing"

func TestInitThenCheck(t *testing.T) {
	r := onOwnCluster(t, "PartitionName=shared Nodes=n1 MaxTime=2-0")
	r.match("check", r.start("check").want(1).stdout.String(), `^problem .*No partition specified`, `fix: .*kaldiq init`)
	r.start("init").want(0, `wrote conf/slurm.conf`)
	r.match("the rules", r.read("conf/slurm.conf"), `^command sbatch .*--partition=shared$`, `^option gpu=\* .*--partition=gpu$`, `^#   short +2 +16 +62.5G +2 +00:05:00$`)
	r.match("check", r.start("check").want(0).stdout.String(), `^ok +Slurm accepts --gpu 1`, `^ok +a tiny job ran`, `^ok +--hold works`, `^note +--partition`, `!problem`)
	r.wantEqual("files", r.shell("ls -A").want(0).stdout.String(), "conf\n")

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
		"an unshared folder": {"", `sed "s|$here|/nowhere|g" | $real "${@/$here//nowhere}"`, []string{`^problem +the nodes cannot see this folder`, `fix: +work on storage`}},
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

func TestCheckOfForbiddenSteps(t *testing.T) {
	r := onOwnCluster(t)
	r.script("srun", `[[ $1 == --version ]] && exec $real "$@"; echo 'not from a login node' >&2; exit 1`)
	r.match("check", r.start("check").want(0).stdout.String(), `^note +--hold would not work here: .*not from a login node`)
	r.match("check", r.start("check", "--hold", "60s").want(1).stdout.String(), `^problem +--hold does not work`, `fix: +drop --hold`)
}
