function __varve_words
    set -l current (commandline -ct)
    varve --complete (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c varve -f -n 'count (__varve_words) >/dev/null' -a '(__varve_words)'
