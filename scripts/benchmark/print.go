package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// printSetting says what the figures were measured on.
func printSetting(w io.Writer, quick bool) {
	cpu, slurm := runtime.GOARCH, "no Slurm"
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			cpu = strings.TrimSpace(model)
		}
	}
	if version := slurmVersion(); version != "" {
		slurm = "Slurm " + version + " from scripts/cluster, with no SchedulerParameters"
	}
	load, _ := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(load), " ")
	fmt.Fprintf(w, "%d CPUs (%s), load %s at the start; %s; %s.\n", runtime.NumCPU(), cpu, lastMinute, runtime.Version(), slurm)
	fmt.Fprintln(w, "Contenders marked * mostly wait. They ran at the same time, each on its own cluster, before the rest.")
	if quick {
		fmt.Fprintln(w, "A quick run: the sizes are not those that the targets are set for.")
	}
}

// slurmVersion is such as 24.11.5, or empty. sbatch will not tell it without a cluster.
func slurmVersion() string {
	output, _ := exec.Command("sh", "-c", "PATH=$PATH:/usr/sbin slurmd -V").Output()
	_, version, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	return version
}

// printFigures prints a measure's table, and returns how many of its trials failed.
func printFigures(w io.Writer, m *measure) (failures int) {
	fmt.Fprintf(w, "\n## %s: %s\n\n%s\n\n", m.name, m.title, m.method)
	rows := [][]string{{"contender", "figure", "median", "least to most", "samples", "ratio to the first"}}
	var notes []string
	for _, t := range m.trials {
		switch {
		case t.missing != nil:
			notes = append(notes, fmt.Sprintf("%s was not measured: %v", t.name, t.missing))
		case t.failure != nil:
			notes = append(notes, fmt.Sprintf("%s FAILED: %v", t.name, t.failure))
			failures++
		}
		rows = append(rows, figureRows(t, m.trials[0])...)
	}
	printTable(w, rows)
	for _, note := range notes {
		fmt.Fprintf(w, "\n%s\n", note)
	}
	return failures
}

func figureRows(t, first *trial) (rows [][]string) {
	name := t.name
	if t.idle {
		name += " *"
	}
	for _, q := range quantities {
		median, known := t.figure(q)
		if !known {
			continue
		}
		samples, spread, ratio := t.samples[q], "", ""
		if len(samples) > 1 {
			spread = q.format(slices.Min(samples)) + " to " + q.format(slices.Max(samples))
		}
		if base, known := first.figure(q); known && t != first && base > 0 {
			ratio = significant(median/base) + "×"
		}
		rows = append(rows, []string{name, q.name, q.format(median), spread, fmt.Sprint(len(samples)), ratio})
	}
	return rows
}

func printTargets(w io.Writer, m *measure, quick bool) (verdicts []verdict) {
	rows := [][]string{{"target", "found", "verdict"}}
	for _, t := range m.targets {
		found, v := t.judge()
		if quick && v != notMeasured {
			v = notJudged
		}
		rows, verdicts = append(rows, []string{t.claim, found, string(v)}), append(verdicts, v)
	}
	fmt.Fprintln(w)
	printTable(w, rows)
	return verdicts
}

// printTable prints a Markdown table that also lines up on a terminal.
func printTable(w io.Writer, rows [][]string) {
	widths, rule := make([]int, len(rows[0])), make([]string, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cell)))
			rule[i] = strings.Repeat("-", widths[i])
		}
	}
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(w, "| %-*s ", widths[i], cell)
		}
		fmt.Fprintln(w, "|")
	}
}
