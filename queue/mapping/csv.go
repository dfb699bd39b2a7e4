package mapping

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"
)

// readCSV calls take with each record. Without a separator, it goes by the first.
func readCSV(input io.Reader, separator string, take func(row) error) error {
	source := &csvSource{lines: newLineReader(input, false)}
	first, declared, err := source.start()
	if err != nil {
		return err
	}
	separator = cmp.Or(separator, declared)
	guessed := separator == ""
	if guessed {
		if separator, err = findSeparator(first); err != nil {
			return badRow{source.skipped + 1, err}
		}
	}
	records := csv.NewReader(source)
	records.Comma, _ = utf8.DecodeRuneInString(separator)
	records.FieldsPerRecord = -1
	records.TrimLeadingSpace = separator != "\t" // which would be taken for a space
	for {
		cells, err := records.Read()
		if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			return badRow{source.skipped + fault.StartLine, errors.New(`a quote is out of place, or never closed; put the whole cell in quotes and double those in it, like "5"" disk"; ` + strayQuotesHint)}
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		written := source.record.String()
		switch {
		case swallowsRows(written, separator, len(cells), guessed):
			err = fmt.Errorf("a quote opens here and closes on a later line, and each line looks like a whole row; %s", rowsOrCellHint(separator))
		case guessed && !strings.Contains(first, separator) && strings.ContainsAny(withoutQuoted(written), ";\t"):
			err = fmt.Errorf("%s has a separator, where on line %d %s; if that is a title, remove it, and for one column add --colsep ,",
				show(strings.TrimSpace(written)), source.skipped+1, describeColumns([]string{strings.TrimSpace(first)}))
		default:
			err = take(row{number: source.skipped + line, line: written, cells: trimUnquoted(cells, written, records)})
		}
		if err != nil {
			return badRow{source.skipped + line, err}
		}
		source.record.Reset()
	}
}

const strayQuotesHint = `if quotes are just text in this file, use --colsep without --csv, like --colsep '\t'`

func rowsOrCellHint(separator string) string {
	if isSpreadsheets(separator) {
		return fmt.Sprintf("if they are rows, use --colsep '%s' without --csv, and if they are one cell, use both", separator)
	}
	return strayQuotesHint
}

func isSpreadsheets(separator string) bool { return separator == "," || separator == ";" }

// swallowsRows spots a quotation that opens in one row of a corpus and closes in a later one, which CSV takes for one cell.
func swallowsRows(record, separator string, width int, guessed bool) bool {
	lines := strings.Split(strings.TrimRight(record, "\r\n"), "\n")
	if len(lines) == 1 || (width == 1 || isSpreadsheets(separator)) && !guessed {
		return false
	}
	isWhole := func(line string) bool {
		if isSpreadsheets(separator) { // one with a space after it is more likely a sentence's
			line = strings.ReplaceAll(line, separator+" ", "")
		}
		return width == 1 || strings.Count(line, separator) == width-1
	}
	return isWhole(lines[0]) && isWhole(lines[len(lines)-1])
}

// trimUnquoted takes the spaces off the cells of the record that has just been read, unless quotes protect them.
func trimUnquoted(cells []string, record string, records *csv.Reader) []string {
	lines := strings.Split(record, "\n")
	firstLine, _ := records.FieldPos(0)
	for i, cell := range cells {
		line, column := records.FieldPos(i)
		if written := lines[min(line-firstLine, len(lines)-1)]; column > len(written) || written[column-1] != '"' {
			cells[i] = strings.TrimSpace(cell)
		}
	}
	return cells
}

// csvSource gives encoding/csv one line at a time, and bounds a record, which a stray quote would make endless.
type csvSource struct {
	lines *lineReader
	// skipped counts the lines before the first record.
	skipped int
	unread  string
	record  strings.Builder
}

// start finds the first record, and the separator that Excel's "sep=;" line declares.
func (s *csvSource) start() (first, declared string, err error) {
	for s.unread == "" || strings.Count(s.unread, `"`)%2 == 1 && len(s.unread) <= maxItem {
		line, err := s.lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", "", err
		}
		switch bare := strings.TrimRight(line, "\r\n"); {
		case s.unread != "":
			s.unread += line
		case strings.HasPrefix(bare, "sep=") && IsCSVSeparator(bare[len("sep="):]) && s.skipped == 0:
			declared, s.skipped = bare[len("sep="):], 1
		case !hasText(line):
			s.skipped++
		default:
			s.unread = line
		}
	}
	return s.unread, declared, nil
}

func (s *csvSource) Read(to []byte) (n int, err error) {
	if s.unread == "" {
		if s.unread, err = s.lines.next(); err != nil {
			return 0, err
		}
	}
	n = copy(to, s.unread)
	if s.record.Len() > 0 || hasText(s.unread) {
		s.record.Write(to[:n])
	}
	if s.unread = s.unread[n:]; s.record.Len() > maxItem+1 {
		return 0, badRow{s.lines.number, errors.New("a row is over 128 KB by now; is a quote above never closed?")}
	}
	return n, nil
}

// IsCSVSeparator reports whether encoding/csv can split cells at this text.
func IsCSVSeparator(separator string) bool {
	return utf8.RuneCountInString(separator) == 1 && !strings.ContainsAny(separator, "\"\r\n\x00\uFFFD")
}

var quotation = regexp.MustCompile(`"[^"]*"?`)

func withoutQuoted(record string) string { return quotation.ReplaceAllString(record, "") }

// findSeparator allows for decimal commas, which are why a spreadsheet would use semicolons.
func findSeparator(record string) (string, error) {
	switch bare := withoutQuoted(record); {
	case strings.Contains(bare, "\t"):
		return "\t", nil
	case !strings.Contains(bare, ";"):
		return ",", nil
	case !strings.Contains(regexp.MustCompile(`\d,\d`).ReplaceAllString(bare, ""), ","):
		return ";", nil
	}
	return "", fmt.Errorf("%s has both commas and semicolons; say which separates the cells, like --colsep ';'", show(strings.TrimSpace(record)))
}
