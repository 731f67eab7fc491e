# A real Rails controller. It refuses every password, and answers with the account that it read.
require "action_controller"
require "rack/handler/webrick"

class UsersController < ActionController::API
  wrap_parameters :user, format: [:json] # as in a new Rails app

  def sign_in
    render plain: params.require(:user).permit(:email)[:email], status: :unprocessable_entity
  end
end

Rack::Handler::WEBrick.run(UsersController.action(:sign_in), Host: "127.0.0.1", Port: ENV.fetch("PORT"), AccessLog: [])
