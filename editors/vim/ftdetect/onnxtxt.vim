autocmd BufRead,BufNewFile *.onnxtxt,*.onnxtext set filetype=onnxtxt
