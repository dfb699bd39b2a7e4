package kaldi

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestRefuseGuess(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.MkdirAll("exp/tdnn", 0o777), os.Mkdir("true", 0o777), os.WriteFile("exp/x.log", nil, 0o666), os.WriteFile("exp/job", nil, 0o777)); err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]string{
		"log exp/tdnn":       "kaldiq failures",
		"log exp/absent":     "kaldiq failures",
		"log exp":            "kaldiq failures",
		"tail -f exp/x.log":  "kaldiq logs",
		"cat exp/x.log":      "kaldiq logs",
		"kill 1234_5":        "kaldiq cancel",
		"falures exp/tdnn":   "did you mean failures?",
		"--gpu 1 sh -e x.sh": "a log comes before",
		"sh exp --lr 1":      "a log comes before",
		"frobnicate -x":      "see kaldiq help",

		"log echo hi":         "",
		"log exp/job":         "",
		"log echo --gpu":      "",
		"--gpu":               "",
		"log true":            "",
		"log only-on-nodes":   "",
		"log /opt/on/nodes":   "",
		"log exp from-path":   "",
		"log DIR=exp/a job":   "",
		"log $ROOT/bin/job":   "",
		"x.log exp/absent":    "",
		"JOB=1 -p short a b":  "",
		"--mem -1 log a":      "",
		"exp/log/x exp/tdnn/": "",
	} {
		err := RefuseGuess(strings.Fields(words), func() []string { return []string{"list", "failures"} })
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", words, err, want)
		}
	}
}
