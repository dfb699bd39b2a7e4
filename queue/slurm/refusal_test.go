package slurm

import (
	"slices"
	"strings"
	"testing"
)

const failed = "sbatch: error: Batch job submission failed: "

func TestClassifyVerdicts(t *testing.T) {
	for want, texts := range map[Kind][]string{
		Full: {
			"Resource temporarily unavailable", "Unable to create job record, try again", // up to 25.11
			"MaxJobCount limit reached", // 26.05
		},
		Unavailable: {
			"Unable to contact slurm controller (connect failure)", "Requested nodes are busy", "Required ports are in use",
			"Slurm backup controller in standby mode", "Controller is in standby mode, try a different controller",
			"System submissions disabled",
			"Required partition not available (inactive or drain)", "I/O error writing script/environment to file",
		},
		Unanswered: {
			"Socket timed out on send/recv operation", "Zero Bytes were transmitted or received",
			"Unable to contact slurm controller (receive failure)", "Unable to contact slurm controller (send failure)",
			"Unable to contact slurm controller (shutdown failure)", "Message receive failure", "Unexpected message received",
			"Insane message length", "Header lengths are longer than data received", "Unexpected missing socket error",
			"Connection reset by peer", "Broken pipe", "Connection timed out", "Protocol authentication error",
		},
		RateLimited: {"Rate limit exceeded, please retry later", "Rate limit exceeded, please retry momentarily"},
		BadArray:    {"Invalid job array specification"},
		Permanent: {
			"Invalid partition name specified", "No partition specified or system default partition",
			"Requested node configuration is not available", "Memory required by task is not available",
			"Requested time limit is invalid (missing or exceeds some limit)", "Time limit specification required, but not provided",
			"Invalid account or account/partition combination specified", "Invalid qos specification",
			"Invalid generic resource (gres) specification", "Invalid feature specification", "Invalid license specification",
			"More processors requested than permitted", "Node count specification invalid",
			"Requested partition configuration not available now", "User's group not permitted to use this partition",
			"Access/permission denied", "Job dependency problem", "Pathname of a file, directory or other parameter too long",
			"Unspecified error",
		},
		Unrecognised: {"Words from a later release"},
	} {
		// Whatever a site prints around the verdict changes nothing.
		const banner = "Jobs on login nodes are not permitted. MaxSubmitJobs is 500. Seeing Socket timed out? Tell us.\n"
		for _, text := range texts {
			for _, said := range []string{failed + text, banner + failed + text + "\n" + banner} {
				if got := Classify(said); got != want {
					t.Errorf("%q: got %d, want %d", said, got, want)
				}
			}
		}
	}
}

func TestClassifyPolicyByItsReason(t *testing.T) {
	for reason, want := range map[string]Kind{
		"QOSMaxSubmitJobPerUserLimit": Full, "AssocMaxSubmitJobLimit": Full, "QOSGrpSubmitJobsLimit": Full,
		"AssocGrpSubmitJobsLimit": Full, "MaxSubmitJobsPerAccount": Full,
		"QOSMaxWallDurationPerJobLimit": Permanent, "QOSMinGRES": Permanent, "Reached jobs per hour limit": Throttled,
	} {
		said := "sbatch: error: " + reason + "\n" + failed + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)\n"
		if got := Classify(said); got != want {
			t.Errorf("%s: got %d, want %d", reason, got, want)
		}
	}
}

func TestClassifyOtherOutput(t *testing.T) {
	const (
		retrying = "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying\n"
		noSource = "sbatch: fatal: Could not establish a configuration source\n"
	)
	t.Setenv("SLURM_CONF_SERVER", "")
	for want, texts := range map[Kind][]string{
		Permanent: {
			"sbatch: error: Invalid --mem specification", "/usr/bin/sbatch: unrecognized option '--men=4G'",
			"sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.",
			"sbatch: error: Batch script contains DOS line breaks (\\r\\n)", "sbatch: error: Unable to open file 4G",
			"sbatch: fatal: Unable to process configuration file", "sbatch: error: Can't run on any of the specified clusters",
		},
		Full: {retrying, "sbatch: error: Slurm job queue full, sleeping and retrying"},
		Unavailable: {
			"sbatch: error: There is a problem talking to the database: Connection refused.",
			"sbatch: error: _fetch_child: failed to fetch remote configs: Unable to contact slurm controller (connect failure)\n" + noSource,
			"scontrol: Unable to contact slurm controller (connect failure)",
		},
		Unanswered: {
			retrying + failed + "Socket timed out on send/recv operation",
			failed + "Socket timed out on send/recv operation\n" + failed + "Invalid qos specification", // a wrapper tried twice
		},
		NoCluster: {"sbatch: error: fetch_config: DNS SRV lookup failed\nsbatch: error: _establish_config_source: failed to fetch config\n" + noSource},
		// Each of these may have left a job in the queue.
		Unrecognised: {"", "Jobs on login nodes are not permitted", retrying + failed + "Words from a later release"},
	} {
		for _, said := range texts {
			if got := Classify(said); got != want {
				t.Errorf("%q: got %d, want %d", said, got, want)
			}
		}
	}
	t.Setenv("SLURM_CONF_SERVER", "ctl")
	if got := Classify(noSource); got != Unavailable {
		t.Errorf("a cluster without config files, whose controller is down: got %d", got)
	}
}

func TestHint(t *testing.T) {
	for _, c := range []struct{ said, flags, want string }{
		{"Invalid qos specification", "-q all.q", "use -p all.q"},
		{"No partition specified or system default partition", "-q all.q", "use -p all.q"},
		{"Invalid qos specification", "--qos=low", "kaldiq explain"},
		{"Invalid partition name specified", "-q low", "sinfo -s"},
		{"Requested node configuration is not available", "-q low", "ask for less"},
		{"Invalid --mem specification", "-q low", "--mem 4G"},
		{"Requested time limit is invalid (missing or exceeds some limit)", "", "add --time"},
		{"Requested time limit is invalid (missing or exceeds some limit)", "-t 90", "ask for less with --time"},
		{"Invalid --time specification", "", "--time 2:30:00"},
	} {
		refusal := Error{Kind: Permanent}
		refusal.explain(c.said, flagsOf(c.flags))
		if got := refusal.Hint; !strings.Contains(got, c.want) {
			t.Errorf("%s with %s: got %q, want %q", c.said, c.flags, got, c.want)
		}
	}
}

func TestTidy(t *testing.T) {
	for said, want := range map[string]string{
		"\nsbatch: error: QOSMinGRES\r\n" + failed + "Job violates\n": "QOSMinGRES; Job violates",
		"1\n2\n3\n4\n5\n6\n7\n":        "2; 3; 4; 5; 6; 7",
		"a" + strings.Repeat("é", 300): "a" + strings.Repeat("é", 199),
	} {
		if got := Tidy(said); got != want {
			t.Errorf("%q: got %q, want %q", said, got, want)
		}
	}
}

func TestParseJobIDs(t *testing.T) {
	for stdout, want := range map[string][]JobID{
		"77\n77\n":               {{"77", ""}},
		"67108865;east\r\n":      {{"67108865", "east"}},
		"Submitted batch job 77": {{"77", ""}},
		"Submitted batch job 77 on cluster east\n":     {{"77", "east"}},
		"Welcome!\n2026\n 77\n3 jobs left; bye\n===\n": {{"2026", ""}, {"77", ""}},
		"77\n5;hours of quota left\n":                  {{"77", ""}},
		"":                                             nil, "0\n": nil, "-1\n": nil, "4294967296\n": nil, "job 77\n": nil,
	} {
		if got := parseJobIDs(stdout); !slices.Equal(got, want) {
			t.Errorf("%q: got %v", stdout, got)
		}
	}
}
