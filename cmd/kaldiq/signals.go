package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kaldiq/conf"
	"kaldiq/queue/call"
	"kaldiq/queue/ui"
)

// interruption is the cause of a context that a signal has ended.
type interruption syscall.Signal

func (i interruption) Error() string { return "interrupted by " + unix.SignalName(syscall.Signal(i)) }

// Is says which signals --detach applies to.
func (i interruption) Is(target error) bool {
	return target == call.ErrHangUp && syscall.Signal(i) == syscall.SIGHUP || target == call.ErrTerminated && syscall.Signal(i) == syscall.SIGTERM
}

func (i interruption) status(style conf.ExitStyle) exitStatus {
	if style == conf.KaldiStatus {
		return 2
	}
	return exitStatus(128 + int(i))
}

// echoWindow is for timeout(1), which signals its child and then its whole group.
const echoWindow = 50 * time.Millisecond

// catchSignals returns a context that the first signal ends. The second exits
// at once. The display knows whether we were started in the background.
func catchSignals(style conf.ExitStyle) (context.Context, *ui.Display) {
	// A script's background jobs start with SIGINT ignored. We catch it all the
	// same, or Ctrl-C on a recipe would leave their tasks running.
	display := &ui.Display{Print: func(message string) { say("%s", message) }, Background: signal.Ignored(syscall.SIGINT)}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A closed stdout or stderr must give an error, and not kill us with jobs running.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		var first time.Time
		for received := range signals {
			number, _ := received.(syscall.Signal)
			switch {
			case first.IsZero():
				first = time.Now()
				cancel(interruption(number))
			case number != syscall.SIGHUP && time.Since(first) > echoWindow: // a closing terminal sends two
				display.Say("interrupted again; tasks may still be running, and kaldiq cancel ends them")
				os.Exit(int(interruption(number).status(style)))
			}
		}
	}()
	return ctx, display
}

// interrupted returns the signal, if any, that ended ctx.
func interrupted(ctx context.Context) (interruption, bool) {
	return errors.AsType[interruption](context.Cause(ctx))
}
