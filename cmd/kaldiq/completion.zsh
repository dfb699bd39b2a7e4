#compdef kaldiq
# Completion for kaldiq in zsh. kaldiq itself says what may come next.

_kaldiq() {
  local -a answer described
  answer=("${(@f)$(${~${(Q)words[1]}} completion next "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
  described=("${(@)answer[2,-1]}")
  compset -P 1 '--*='
  case $answer[1] in
    words) _describe kaldiq described ;;
    file) _files ;;
    directory) _files -/ ;;
    command) _command_names -e ;;
  esac
}

# This file may be sourced, or be found on fpath as _kaldiq.
if [[ $funcstack[1] == _kaldiq ]]; then
  _kaldiq "$@"
else
  compdef _kaldiq kaldiq
fi
