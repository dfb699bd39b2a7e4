package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"kaldiq/conf"
	"kaldiq/queue/clean"
	"kaldiq/queue/journal"
	"kaldiq/queue/report"
	"kaldiq/queue/slurm/slurmtest"
	"kaldiq/queue/text"
)

const checkout = "../.."

func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(checkout + "/docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, checkout+"/README.md") {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[strings.TrimPrefix(path, checkout+"/")] = string(content)
	}
	return pages
}

var fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// TestExamples runs each page's sh blocks as one script, in an empty folder.
// Those of the README and the development page start in a checkout.
func TestExamples(t *testing.T) {
	t.Parallel()
	slurmtest.Need(t, "sox", "git")
	cluster := slurmtest.Start(t)
	root, _ := filepath.Abs(checkout)
	for name, page := range pages(t) {
		var script strings.Builder
		for _, block := range fenced.FindAllStringSubmatch(page, -1) {
			if block[1] == "sh" {
				script.WriteString(block[2])
			}
		}
		if script.Len() == 0 {
			continue
		}
		t.Run(filepath.Base(name), func(t *testing.T) {
			t.Parallel()
			r := newRecipe(t, cluster)
			if name == "docs/pytorch.md" {
				r.withPyTorch()
			}
			// The home folder is the test's, but Go's caches stay where they are.
			prelude := `export $(go env GOCACHE GOMODCACHE GOENV | paste -d= <(printf '%s\n' GOCACHE GOMODCACHE GOENV) -) HOME=$PWD/home GOPATH=$PWD/home/go GOBIN=; mkdir home work; cd work` + "\n"
			if name == "README.md" || name == "docs/development.md" {
				r.extraPatience = 2 * patience // for a build with nothing cached, beside all the other tests
				t.Cleanup(func() {             // for an example that fails before it has taken its cluster down
					_ = exec.Command(root+"/scripts/cluster", "down", r.dir+"/work/lab").Run()
				})
				// scripts/test is what is running us. Go builds in the real checkout, since a copy would miss its cache.
				prelude += "root=" + text.Quote(root) + `; cp -r "$root/scripts" .; echo : >scripts/test
					go() {
						[[ $1 == run ]] || { command go -C "$root" "$@"; return; }
						command go -C "$root" build -o ~/run/ "$2" && ~/run/"${2##*/}" "${@:3}"
					}
				`
			}
			r.spawn("bash", "-e", "-o", "pipefail", "-c", prelude+script.String()).want(0, anything)
			if name == "README.md" && runtime.GOOS == "linux" {
				wantStatic(t, r.dir+"/home/go/bin/kaldiq")
			}
		})
	}
}

func wantStatic(t *testing.T, path string) {
	t.Helper()
	program, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if libraries, _ := program.ImportedLibraries(); len(libraries) > 0 {
		t.Errorf("what the README installs needs %v, which an older cluster may lack", libraries)
	}
}

func TestPagesHoldTogether(t *testing.T) {
	t.Parallel()
	all := pages(t)
	for name, page := range all {
		if name != "README.md" && !strings.Contains(all["README.md"], "]("+name+")") {
			t.Errorf("the README has no link to %s", name)
		}
		prose := fenced.ReplaceAllString(page, "")
		if stray := regexp.MustCompile(`(?m)^\n    \S.*`).FindString(prose); stray != "" {
			t.Errorf("%s has an example outside a fence, where no test runs it:%s", name, stray)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(prose, -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(link[2], "-", "[- ]") + `$`)
			if _, err := os.Stat(checkout + "/" + target); err != nil || link[2] != "" && !heading.MatchString(strings.ReplaceAll(all[target], "'", "")) {
				t.Errorf("%s has a dead link: %s", name, link[0])
			}
		}
	}
}

func TestDocsNameEverySettingAndKey(t *testing.T) {
	t.Parallel()
	all := pages(t)
	for _, option := range conf.Options {
		if !strings.Contains(all["docs/settings.md"], "| `--"+option.Name+" ") {
			t.Errorf("docs/settings.md has no row for --%s", option.Name)
		}
		if !slices.ContainsFunc(optionGroups, func(group struct{ title, names string }) bool {
			return slices.Contains(strings.Fields(group.names), option.Name)
		}) {
			t.Errorf("kaldiq help has no group for --%s", option.Name)
		}
	}
	for _, stored := range []any{journal.Call{}, journal.Record{}, statusLine{}, report.Failure{}, report.TaskRow{}, clean.Leftover{}, report.StepUsage{}} {
		for _, key := range jsonKeys(reflect.TypeOf(stored)) {
			if !strings.Contains(all["docs/formats.md"], "`"+key+"`") {
				t.Errorf("docs/formats.md lacks the key %s of %T", key, stored)
			}
		}
	}
}

// jsonKeys lists a struct's keys, with those of what it embeds or points to.
func jsonKeys(of reflect.Type) (keys []string) {
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return nil
	}
	for field := range of.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key != "" && key != "-" {
			keys = append(keys, key)
		}
		if field.Anonymous || field.IsExported() && field.Type.Kind() == reflect.Pointer {
			keys = append(keys, jsonKeys(field.Type)...)
		}
	}
	return keys
}
