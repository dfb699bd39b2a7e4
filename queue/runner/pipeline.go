package runner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// This file is --pipefail. Bash's own knows no difference between a crash and a grep that finds nothing,
// so each pipeline in the command gets a check of its stages' statuses after it.

// pipeRule says which stages give a pipeline their status.
type pipeRule int

const (
	lastStage pipeRule = iota
	crashedStage
	// failedUnlessCut passes over SIGPIPE, as in "sort | head".
	failedUnlessCut
	anyStage
)

func pipeRuleOf(job *queue.Job) pipeRule {
	isReducer := job.Stdout != "" && job.CommandTable == ""
	switch {
	case job.Pipefail != queue.Auto && job.Pipefail != queue.On:
		return lastStage
	case isReducer: // one that has lost its first stage would print nothing, and succeed
		return failedUnlessCut
	case job.Pipefail == queue.On:
		return anyStage
	}
	return crashedStage
}

// checkFormat takes whether any failure counts, and the file for a mark. The function is given its first stage's number, $? and PIPESTATUS.
// A crash is a signal other than SIGPIPE, a program that could not be run, or 255, which is Kaldi's status for an error.
const checkFormat = `__kaldiq_pipe() { builtin local n=$1 status=$2 stage= s; builtin shift 2; __kaldiq_stages=("$@"); ` +
	`for s; do if ((s != 141 && (s == 126 || s == 127 || s > 128 && s <= 192 || s == 255))); then stage=$n status=$s; builtin break; ` +
	`elif ((%d && s && s != 141)); then stage=$n status=$s; fi; n=$((n + 1)); done; ` +
	`[[ ! $stage ]] || { __kaldiq_stages[$#-1]=$status; builtin echo "stage $stage $status" >>%s || builtin :; } 2>/dev/null; builtin return "$status"; }; `

// guardPipelines returns the line for bash to run, and the stages that its marks may name.
// It adds no newline, so that bash's messages count the command's lines.
func guardPipelines(command string, rule pipeRule, marksFile string) (line string, stages []string) {
	const pipefail = "builtin set -o pipefail; "
	switch {
	case rule == anyStage:
		return pipefail + command, nil
	case rule == lastStage, !strings.Contains(command, "|"):
		return command, nil
	}
	line, stages, hasFunction := withChecks(command)
	anyFailure := 0
	if rule == failedUnlessCut {
		anyFailure = 1
	}
	check := fmt.Sprintf(checkFormat, anyFailure, Quote(marksFile))
	if hasFunction { // which another bash may be given
		check += "builtin export -f __kaldiq_pipe; "
	}
	switch _, err := parse(line); {
	case err != nil: // most likely bash refuses it too; if not, a false failure is better than a false success
		return pipefail + command, nil
	case stages == nil:
		return command, nil
	}
	return check + line, stages
}

func parse(line string) (*syntax.File, error) {
	// The parser refuses bytes that are not UTF-8. These stand in for them, so that its offsets are the line's.
	plain := []byte(line)
	for i, b := range plain {
		if b >= 0x80 {
			plain[i] = '_'
		}
	}
	return syntax.NewParser().Parse(strings.NewReader(string(plain)), "")
}

func withChecks(command string) (line string, stages []string, hasFunction bool) {
	file, err := parse(command)
	if err != nil {
		return command, nil, false
	}
	type insertion struct {
		at   int
		text string
	}
	var insertions []insertion
	inner := map[*syntax.BinaryCmd]bool{}
	for node := range syntax.Preorder(file) {
		_, isFunction := node.(*syntax.FuncDecl)
		hasFunction = hasFunction || isFunction
		pipeline, isBinary := node.(*syntax.BinaryCmd)
		if !isBinary || !isPipe(pipeline) || inner[pipeline] {
			continue
		}
		parts := stagesOf(pipeline, inner)
		check := fmt.Sprintf(`; __kaldiq_pipe %d "$?" "${PIPESTATUS[@]}"`, len(stages))
		var replays []string
		for i, part := range parts {
			start, end := extent(part)
			stages, replays = append(stages, command[start:end]), append(replays, fmt.Sprintf(`builtin exit "${__kaldiq_stages[%d]}"`, i))
		}
		if strings.Contains(command, "PIPESTATUS") { // the check has replaced it
			check += " || builtin :; " + strings.Join(replays, " | ")
		}
		start, _ := extent(parts[0])
		_, end := extent(parts[len(parts)-1])
		insertions = append(insertions, insertion{start, "{ "}, insertion{end, check + "; }"})
	}
	slices.SortStableFunc(insertions, func(a, b insertion) int { return cmp.Compare(a.at, b.at) })
	var out strings.Builder
	copied := 0
	for _, next := range insertions {
		out.WriteString(command[copied:next.at] + next.text)
		copied = next.at
	}
	return out.String() + command[copied:], stages, hasFunction
}

func isPipe(c *syntax.BinaryCmd) bool { return c.Op == syntax.Pipe || c.Op == syntax.PipeAll }

// stagesOf flattens a pipeline, and notes the parts of which the parser has made it.
func stagesOf(pipeline *syntax.BinaryCmd, parts map[*syntax.BinaryCmd]bool) (stages []*syntax.Stmt) {
	parts[pipeline] = true
	for _, side := range []*syntax.Stmt{pipeline.X, pipeline.Y} {
		if inner, isBinary := side.Cmd.(*syntax.BinaryCmd); isBinary && isPipe(inner) {
			stages = append(stages, stagesOf(inner, parts)...)
		} else {
			stages = append(stages, side)
		}
	}
	return stages
}

// extent is where a stage stands, without a "!" before it or the body of a here-document.
func extent(stage *syntax.Stmt) (start, end int) {
	var offsets []uint
	if stage.Cmd != nil {
		offsets = append(offsets, stage.Cmd.Pos().Offset(), stage.Cmd.End().Offset())
	}
	for _, redirection := range stage.Redirs {
		offsets = append(offsets, redirection.Pos().Offset(), redirection.Word.End().Offset())
	}
	return int(slices.Min(offsets)), int(slices.Max(offsets))
}

// failedStage returns the last stage that was marked with the command's status, if any.
func failedStage(marks string, stages []string, status int) (stage string) {
	for line := range strings.Lines(marks) {
		var number, code int
		if _, err := fmt.Sscanf(line, "stage %d %d", &number, &code); err == nil && code == status && number >= 0 && number < len(stages) {
			stage = text.Shorten(strings.Join(strings.Fields(stages[number]), " "), 80)
		}
	}
	return stage
}
