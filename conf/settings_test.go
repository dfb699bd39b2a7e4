package conf

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"kaldiq/queue"
)

func TestDefaults(t *testing.T) {
	var got Settings
	for _, option := range Options {
		if option.Default != "" {
			if err := got.Set(option.Name, option.Default); err != nil {
				t.Errorf("%s: %v", option.Name, err)
			}
		}
	}
	want := Settings{
		Policy: queue.Policy{Pack: 1, Pipefail: queue.Auto, Detach: queue.Auto, Poll: time.Second}, Backend: Auto, ExitStatus: TaskStatus, Progress: queue.Auto,
		StuckAfter: 2 * time.Minute, SubmitPatience: 15 * time.Minute, HoldCPUs: 32, HoldTime: 2 * time.Hour, Pick: queue.PickAll,
		QueriesPerMinute: 60,
	}
	if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(Defaults(), want) {
		t.Errorf("got %+v, want %+v", Defaults(), want)
	}
}

func TestPrecedence(t *testing.T) {
	inFolder(t, map[string]string{
		"home/kaldiq/kaldiq.toml": "retries = 1\npack = 1\nhold-cpus = 1\nmax-jobs-run = 1\nsbatch = '-A user'",
		"conf/kaldiq.toml":        "pack = 2\nhold_cpus = 2\nmax-jobs-run = 2\nsbatch = ['-A recipe', '-H']",
	})
	t.Setenv("KALDIQ_HOLD_CPUS", "3")
	t.Setenv("KALDIQ_MAX_JOBS_RUN", "3")
	s := Defaults()
	check := func(err error, sbatch ...string) {
		t.Helper()
		if err != nil || !slices.Equal(s.Sbatch, sbatch) {
			t.Errorf("got %q, %v; want %q", s.Sbatch, err, sbatch)
		}
	}
	check(s.Load(), "-A recipe", "-H")
	t.Setenv("KALDIQ_SBATCH", "-A env")
	check(s.Load(), "-A env")
	check(s.ApplyTyped(values("max-jobs-run", "4", "sbatch", "-A typed", "sbatch", "-H")), "-A typed", "-H")
	if got := [...]int{s.Retries, s.Pack, s.HoldCPUs, s.MaxRunning}; got != [...]int{1, 2, 3, 4} {
		t.Errorf("got %v, want one from each source", got)
	}
	t.Setenv("KALDIQ_PACK", "0")
	wantError(t, "KALDIQ_PACK=0", s.Load(), `KALDIQ_PACK: "0" is not auto or a whole number from 1`)
}

func TestUserFolderDefaultsToHome(t *testing.T) {
	inFolder(t, map[string]string{"ann/.config/kaldiq/kaldiq.toml": "retries = 2"})
	t.Setenv("XDG_CONFIG_HOME", "")
	for home, want := range map[string]int{"ann": 2, "": 0} {
		t.Setenv("HOME", home)
		var s Settings
		if err := s.Load(); err != nil || s.Retries != want {
			t.Errorf("HOME=%s: got %d, %v", home, s.Retries, err)
		}
	}
}

func TestExampleFile(t *testing.T) {
	example, err := os.ReadFile("kaldiq.toml")
	if err != nil {
		t.Fatal(err)
	}
	s := Defaults()
	if err := s.applyTOML(string(example)); err != nil || !reflect.DeepEqual(s, Defaults()) {
		t.Errorf("as it is, it must change nothing: %+v, %v", s, err)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(string(example), "$1")
	if err := s.applyTOML(uncommented); err != nil {
		t.Error(err)
	}
	for _, option := range Options {
		if lineOf(uncommented, option.Name) == "" && option.Name != Wait {
			t.Errorf("it lacks %s", option.Name)
		}
	}
}

func TestTOMLAsPeopleWriteIt(t *testing.T) {
	const plain = "retries = 2\npipefail = true\nmax-mem = 1024\n"
	for _, content := range []string{
		plain, "\ufeff" + plain, strings.ReplaceAll(plain, "\n", "\r\n"), strings.ReplaceAll(plain, "\n", "\r"),
		strings.ReplaceAll(plain, " ", "\u00a0"), "retries = '2'\npipefail = 'True'\n'max_mem' = '1GB'", "retries=2.0\npipefail=true\nmax-mem='1g'",
	} {
		inFolder(t, map[string]string{"conf/kaldiq.toml": content})
		var s Settings
		if err := s.Load(); err != nil || !reflect.DeepEqual(s.Policy, queue.Policy{Retries: 2, Pipefail: queue.On, MaxMemory: queue.GiB}) {
			t.Errorf("%q: got %+v, %v", content, s.Policy, err)
		}
	}
}

func TestBadTOMLIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"retires = 2":         `unknown setting "retires" (did you mean retries?)`,
		"sbacth = []":         "did you mean sbatch?",
		`mem = "4G"`:          `"default mem=..." in conf/slurm.conf`,
		"hold = 60":           `hold: "60" is not a duration`,
		"hold = 60s":          `hold = "60s"`,
		"max-time = 04:00:00": "a duration needs quotes",
		"pack = [1, 2]":       "one value, not a list",
		"[kaldiq]":            "no [section]",
		"poll = '2s'":         "already been defined",
	} {
		inFolder(t, map[string]string{"conf/kaldiq.toml": "poll = '1s'\n" + line + "\n"})
		wantError(t, line, new(Settings).Load(), "conf/kaldiq.toml: line 2", want)
	}
}

func TestDurations(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1.5h": 90 * time.Minute, "1h30m": 90 * time.Minute, "250ms": 250 * time.Millisecond,
		"2d": 48 * time.Hour, "2d12h": 60 * time.Hour, "4:00:00": 4 * time.Hour, "1-12:00:00": 36 * time.Hour,
		"0": 0, "off": 0, "none": 0,
	} {
		s := Settings{Hold: 1}
		if err := s.Set("hold", value); err != nil || s.Hold != want {
			t.Errorf("%s: got %v, %v; want %v", value, s.Hold, err, want)
		}
	}
}

func TestBadValuesGetAnExample(t *testing.T) {
	for _, c := range []struct {
		name, want string
		values     []string
	}{
		{"hold", "like 90s", []string{"", "60", "4:00", "-1s", "1d-1h", "1.5d", "-1:00:00", "9999d", "2000000h", "1 h"}},
		{"poll", "at least 10ms", []string{"0", "1ms", "off"}},
		{"pack", "like 4", []string{"", "0", "-1", "1.5", "99999999999"}},
		{"max-mem", "like 4G", []string{"", "lots", "-4G"}},
		{"pipefail", "auto, true, false", []string{"", "yes", "1"}},
		{"backend", "auto, slurm, step, local", []string{"sge"}},
		{"warn", "like USR1@5m", []string{"", "USR1", "USR1@300", "USR1@0s", "USR1@19h", "5m"}},
		{"warn", "use one of USR1", []string{"KILL@5m", "9@5m", "B:USR1@5m", "@5m", "999@5m"}},
		{"grace", "like 90s", []string{"", "30", "-1s"}},
		{"wrapper", "in quotes", []string{"a | b", "'a"}},
		{"wrapper", "run no commands", []string{"env $(id)"}},
		{"queries-per-minute", "from 1", []string{"0"}},
		{"follow", "true, false", []string{"on"}},
		{"config", "like conf/slurm.conf", []string{""}},
	} {
		for _, value := range c.values {
			wantError(t, c.name+" "+value, new(Settings).Set(c.name, value), c.want)
		}
	}
}

func TestSettingsOfALongTraining(t *testing.T) {
	t.Setenv("IMAGE", "x.sif")
	warned := queue.Policy{Warn: queue.Warning{Signal: "TERM", Before: 5 * time.Minute}}
	for content, want := range map[string]queue.Policy{
		"detach = true\ncontinue = 10":     {Detach: queue.On, Continue: 10},
		`warn = "TERM@5m"`:                 warned,
		`warn = "sigterm@0:05:00"`:         warned,
		`warn = "15@300s"`:                 warned,
		`warn = "off"`:                     {},
		`grace = "auto"`:                   {},
		`grace = "1m"`:                     {Grace: time.Minute},
		`grace = 0`:                        {Grace: time.Millisecond},
		`pack = "auto"`:                    {Pack: queue.PackAuto},
		`wrapper = "run -B 'a b' $IMAGE"`:  {Wrapper: []string{"run", "-B", "a b", "x.sif"}},
		`wrapper = ["run", "a b", "it's"]`: {Wrapper: []string{"run", "a b", "it's"}},
		`wrapper = "off"`:                  {},
	} {
		var s Settings
		if err := s.applyTOML(content); err != nil || !reflect.DeepEqual(s.Policy, want) {
			t.Errorf("%s: got %+v, %v; want %+v", content, s.Policy, err, want)
		}
	}
}

func TestAFlagAndItsValueMayBeTwoItems(t *testing.T) {
	t.Setenv("LAB", "speech")
	for list, want := range map[string][][]string{
		`["--account", "x"]`:                    {{"--account", "x"}},
		`["-A", "x", "-H", "--comment", "a b"]`: {{"-A", "x"}, {"-H"}, {"--comment", "a b"}},
		`["--constraint", "a|b"]`:               {{"--constraint", "a|b"}},
		`["--account", "$LAB"]`:                 {{"--account", "speech"}},
		`["--account=x", "-p short"]`:           {{"--account=x"}, {"-p", "short"}},
		`["--exclusive", ""]`:                   {{"--exclusive"}, {}},
	} {
		var s Settings
		err := s.applyTOML("sbatch = " + list)
		if err != nil || !slices.EqualFunc(s.Sbatch, want, func(line string, want []string) bool {
			words, _ := Split(line)
			return slices.Equal(words, want)
		}) {
			t.Errorf("%s: got %q, %v; want %q", list, s.Sbatch, err, want)
		}
	}
}

func TestMisspeltVariables(t *testing.T) {
	for variable, want := range map[string]string{
		"KALDIQ_RETIRES": "(did you mean KALDIQ_RETRIES?)", "KALDIQ_retries": "(did you mean KALDIQ_RETRIES?)",
		"KALDIQ_MAXMEM": "(did you mean KALDIQ_MAX_MEM?)", "KALDIQ_MEM": "; use --mem",
		"KALDIQ_RETRIES": "", "KALDIQ_RUN": "", "KALDIQ_RUNTIME_DIR": "", "KALDIQ_LAB_ROOTS": "", "KALDI_ROOT": "",
	} {
		inFolder(t, nil)
		t.Setenv(variable, "2")
		if want != "" {
			want = "warning: " + variable + " is no setting, and is ignored" + strings.Replace(want, "(", " (", 1)
		}
		if got := strings.Join(MisspeltVariables(), "\n"); got != want {
			t.Errorf("%s: got %q, want %q", variable, got, want)
		}
	}
}
